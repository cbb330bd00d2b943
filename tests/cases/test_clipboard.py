"""Where a copy goes: through the terminal, to a file, or to the desktop's clipboard."""

import os
import sys
from base64 import b64encode
from pathlib import Path

import pytest

from k2tui.capture import encode_lines
from k2tui.model import Record
from tests.support.terminal import Terminal

SMALL = "Malmö\r\n\x1b[2J 注文".encode()
LARGE = b"many words " * 10_000
OSC_52 = b"\x1b]52;c;"


@pytest.fixture
def desktop(tmp_path):
    """The variables of a Linux desktop whose clipboard is the file `clipboard`."""
    if sys.platform != "linux":
        pytest.skip("elsewhere the real clipboard would be overwritten")
    (tmp_path / "xclip").write_text(f"#!/bin/sh\ncat > '{tmp_path}/clipboard'\n")
    (tmp_path / "xclip").chmod(0o755)
    Path("saved.ndjson").write_bytes(encode_lines([Record(0, SMALL), Record(1, LARGE)]))
    return {"DISPLAY": ":0", "WAYLAND_DISPLAY": "", "PATH": f"{tmp_path}:{os.environ['PATH']}"}


def test_over_ssh_a_copy_goes_through_the_terminal_and_a_large_one_to_a_file(desktop):
    with Terminal(["open", "saved.ndjson"], env=desktop) as terminal:
        terminal.wait_for("Records ─ 2")
        terminal.wait_for("Record 1 ─")
        terminal.press("y")
        terminal.wait_for(lambda: OSC_52 + b64encode(SMALL) + b"\a" in terminal.output)
        terminal.press("j")
        terminal.wait_for("Record 2 ─")
        terminal.press("y")
        terminal.wait_for("k2tui-copy.txt")
        terminal.press("enter")
        terminal.wait_for("Saved the content")
    assert Path("k2tui-copy.txt").read_bytes() == LARGE
    assert terminal.output.count(OSC_52) == 1
    assert not Path("clipboard").exists()


def test_on_a_desktop_a_copy_of_any_size_goes_to_its_clipboard(desktop, monkeypatch):
    monkeypatch.delenv("SSH_TTY")
    with Terminal(["open", "saved.ndjson"], env=desktop) as terminal:
        terminal.wait_for("Records ─ 2")
        for title, size, content in (("Record 1 ─", "19 B", SMALL), ("Record 2 ─", "110 kB", LARGE)):
            terminal.wait_for(title)
            terminal.press("y")
            terminal.wait_for(f"Copied the content ({size}).")
            assert Path("clipboard").read_bytes() == content
            terminal.press("j")
    assert OSC_52 not in terminal.output
