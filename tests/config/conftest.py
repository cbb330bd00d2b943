import pytest

from k2tui.config import Paths
from tests.support.keyrings import MemoryKeyring, using


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "config").mkdir()
    return Paths(tmp_path / "config", tmp_path / "state", tmp_path / "cache")


@pytest.fixture
def vault():
    with using(MemoryKeyring()) as backend:
        yield backend
