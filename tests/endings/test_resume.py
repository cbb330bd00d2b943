"""`k2tui --resume` in a real terminal: however the app ends, a note that was on the screen comes back."""

import json
import signal
import time
from random import Random

from tests.support.terminal import Terminal
from tests.support.waiting import wait_until

SIZE = (120, 36)


def test_killing_the_app_at_random_moments_loses_no_note(k2, home):
    """Each round resumes the one before. The last note of a round may still be in its dialog."""
    random, now = Random(28), k2.now_ms() // 1000 * 1000
    k2.add_stream("orders", [(now - 60_000 + row, b"record %d" % row, {}) for row in range(9)])
    arguments, notes = ["-s", "orders", "--since", "1h"], []
    for ending in ("close", "kill", None):
        with Terminal(arguments, env=k2.env(), size=SIZE) as terminal:
            terminal.wait_for("record 8")
            for row, note in enumerate(notes):
                terminal.wait_for(f".00{row}  {note}")
            if ending is None:
                terminal.press("q")
                terminal.wait_for("Not saved: 2 notes")
                terminal.press("d")
                assert terminal.wait() == 0
                break
            notes.append(f"note{random.randrange(10**6)}")
            terminal.press("g", *"j" * (len(notes) - 1), "m")
            terminal.wait_for(": note")
            terminal.type(notes[-1])
            terminal.wait_for(notes[-1])
            time.sleep(1)
            terminal.press(*["enter", "j", "k"][: random.randrange(4)])
            time.sleep(random.random() / 5)
            if ending == "kill":
                terminal.process.send_signal(signal.SIGKILL)
        arguments = ["--resume"]
    assert list((home / "state/k2tui/resume").iterdir()) == []


def test_the_first_screen_offers_it_and_the_run_keeps_its_modes(k2, orders, home):
    with Terminal(["-s", "orders", "--replay", "--read-only", "--mask"], env=k2.env(), size=SIZE) as terminal:
        terminal.wait_for("old record")
        terminal.press("space")
        [path] = wait_until(lambda: list(home.glob("state/k2tui/resume/*/run.json")))
        with Terminal(["--resume"], env=k2.env(), size=SIZE) as second:
            assert second.wait() == 2
            assert f"kill {terminal.process.pid}" in second.text
        terminal.press("ctrl+c")
        terminal.wait()
        assert b"k2tui --resume" in terminal.output
    assert json.loads(path.read_text())["version"] == 1
    assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0

    with Terminal([], env=k2.env(), size=SIZE) as terminal:
        terminal.wait_for("1 mark in orders")
        terminal.press("ctrl+p", "resume the last", "enter")
        terminal.wait_for("old record")
        terminal.wait_for("1 marked")
        assert "masked  read-only" in terminal.text
