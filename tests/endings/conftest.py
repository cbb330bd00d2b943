import sys

import pytest

collect_ignore_glob = ["test_*.py"] if sys.platform == "win32" else []  # they send Unix signals


@pytest.fixture
def orders(k2):
    return k2.add_stream("orders", [(k2.now_ms() - 1000, b"old record", {})])


@pytest.fixture
def leftovers(home):
    """What is in the journal and among the captures."""
    folders = home / "state/k2tui/journal", home / "cache/k2tui/captures"
    return lambda: [path for folder in folders for path in folder.glob("*")]
