"""The real command, in a real terminal."""

import re
import subprocess
import sys

from k2tui.config import Paths
from tests.support.terminal import Terminal

COLOUR = re.compile(rb"\x1b\[(?:[0-9]+;)*(?:[34][0-8]|9[0-7]|10[0-7])(?:;[0-9]+)*m")
REVERSE = re.compile(rb"\x1b\[(?:[0-9]+;)*7(?:;[0-9]+)*m")


def test_old_records_then_new_ones_then_a_filter_and_nothing_is_left(k2):
    week_ago = k2.now_ms() - 6 * 86_400_000
    orders = k2.add_stream("orders", [(week_ago, b"old-%d" % n, {"kind": f"k{n % 2}"}) for n in range(6)])
    with Terminal(["-s", "orders", "--since", "8d"], env=k2.env(), size=(80, 24)) as terminal:
        terminal.wait_for("old-5")
        orders.append([(k2.now_ms(), b"new-one", {"kind": "k1"})])
        terminal.wait_for("new-one")
        terminal.type("/\x1b[200~kind=k1\x1b[201~\r")  # a paste between two keys, all at once
        terminal.wait_for("4 of 7")
        terminal.wait_for(lambda: "old-4" not in terminal.text)
        assert list(Paths.default().captures.rglob("*"))
        terminal.press("q")
        assert terminal.wait() == 0
        assert terminal.is_restored
        assert COLOUR.search(terminal.output)
    assert k2.audit.requests["create_subscription"] == 1
    assert not [path for path in Paths.default().captures.rglob("*") if path.is_file()]


def test_a_shifted_key_that_is_sent_as_its_code_is_its_character(tmp_path):
    (log := tmp_path / "app.log").write_text("Mx? :É/\nother\n", encoding="utf-8")
    with Terminal(["open", log]) as terminal:
        terminal.wait_for("other")
        terminal.type('/"\x1b[109;2ux\x1b[63;2u\x1b[32;2u\x1b[59;2u\x1b[233;2u\x1b[47;129u"\r')
        terminal.wait_for('"Mx? :É/"')
        terminal.wait_for("1 of 2")
        terminal.type("\x1b[115;2u")
        terminal.wait_for("Save the investigation")


def test_without_colour_the_cursor_can_still_be_seen(k2):
    k2.add_stream("orders", [(k2.now_ms(), b'{"n":1}', {})])
    with Terminal(["-s", "orders", "--replay"], env=k2.env() | {"NO_COLOR": "1"}) as terminal:
        terminal.wait_for('{"n":1}')
        terminal.press("r")
        terminal.wait_for("[x] Skip")
        terminal.press("ctrl+c")
        assert terminal.wait() == 0
    assert REVERSE.search(terminal.output)
    assert not COLOUR.search(terminal.output)


def test_the_first_frame_waits_for_no_dialog_and_no_library_that_only_a_read_needs():
    script = "import sys, k2tui.cli.app, k2tui.tui.app; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "k2tui.tui.main_screen" in loaded
    assert not loaded & {"k2tui.tui.screens", "httpx", "filelock", "keyring", "sqlite3", "duckdb"}
