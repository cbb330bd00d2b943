"""`k2tui open`, in a real terminal."""

import shlex

from k2tui.capture import encode_lines
from tests.support.captures import payments
from tests.support.command import K2TUI
from tests.support.terminal import Terminal


def test_a_pipe_opens_beside_a_file_and_the_keys_come_from_the_terminal(tmp_path):
    (tmp_path / "orders.ndjson").write_bytes(encode_lines(payments(30)))
    pipeline = f"printf 'one\\ntwo Lisbon\\n' | exec {shlex.join(K2TUI)} open orders.ndjson -"
    shell = ("-Sc", f"import os; os.execlp('sh', 'sh', '-c', {pipeline!r})")
    with Terminal([], program=shell, cwd=tmp_path) as terminal:
        terminal.wait_for("all │ orders │ stdin")
        terminal.press(*"/Lisbon", "enter")
        terminal.wait_for("9 of 32 in 2 streams")
        terminal.press("q")

        assert terminal.wait() == 0
        assert terminal.is_restored


def test_with_nothing_piped_in_it_says_so():
    with Terminal(["open", "-"]) as terminal:
        assert terminal.wait() == 2
        assert "Nothing is piped in" in terminal.text
