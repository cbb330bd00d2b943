"""`k2tui demo` in a real terminal."""

import psutil

from tests.support.terminal import Terminal
from tests.support.waiting import has_ended, wait_until


def test_it_opens_on_orders_ignores_the_users_account_and_leaves_nothing(k2, home, tmp_path):
    users_own = k2.env() | {"K2_STREAM_ID": k2.add_stream("mine").id, "K2TUI_PROFILE": "prod"}
    with Terminal(["demo"], env=users_own | {"TMPDIR": str(tmp_path)}) as terminal:
        terminal.wait_for("demo › orders")
        terminal.wait_for('{"order_id":')
        children = psutil.Process(terminal.process.pid).children()
        assert any("k2tui.demo.process" in child.cmdline() for child in children)
        terminal.press("q")
        assert terminal.wait() == 0
    wait_until(lambda: all(map(has_ended, children)))
    assert not k2.audit.requests
    assert not list(tmp_path.iterdir())
    assert sum(file.stat().st_size for file in home.rglob("*") if file.is_file()) < 1000
