"""However the app ends in a real terminal, it leaves no subscription, capture or process."""

import signal
from contextlib import contextmanager

import psutil
import pytest

from tests.support.command import K2TUI
from tests.support.terminal import Terminal
from tests.support.waiting import DEADLINE, has_ended, wait_until

READ = ["-s", "orders", "--replay"]
CRASH = """
import k2tui.cli, k2tui.tui.app, os
def fail(self):
    raise ValueError("old record", os.environ["CLOUDFLARE_API_TOKEN"])
k2tui.tui.app.MainScreen.compose = fail
k2tui.cli.main()
"""
# The key `!` does something that it should not.
PLANTED = """
import asyncio, k2tui.cli, k2tui.cli.lifecycle, k2tui.tui.app, os, signal, threading
from k2tui.tui.screens.dialog import Confirm
k2tui.cli.lifecycle._STUCK_TICKS = 5
k2tui.cli.lifecycle._LEFTOVER_THREADS_S = k2tui.tui.workarounds._SHUTDOWN_S = 0.5
def fail(*_):
    raise ValueError("old record", os.environ["CLOUDFLARE_API_TOKEN"])
async def fail_later():
    fail()
def spin():
    while True:
        pass
async def key(self):
    open("pressed", "w").close()
    %s
k2tui.tui.app.MainScreen.key_exclamation_mark = key
k2tui.cli.main()
"""
# A shell's job control: it runs k2tui under a wrapper, as `uvx` does, and says `fg` on Enter.
SHELL = """
import os, signal, subprocess, sys
signal.signal(signal.SIGTTOU, signal.SIG_IGN)
wrapper = f"import subprocess, sys; sys.exit(subprocess.call({sys.argv[1:]!r}))"
job = subprocess.Popen([sys.executable, "-Sc", wrapper], process_group=0)
os.tcsetpgrp(0, job.pid)
os.waitpid(job.pid, os.WUNTRACED)
os.tcsetpgrp(0, os.getpgrp())
input("Stopped")
os.tcsetpgrp(0, job.pid)
os.killpg(job.pid, signal.SIGCONT)
sys.exit(job.wait())
"""


@contextmanager
def with_a_bug(k2, folder, code):
    with Terminal(READ, env=k2.env(), cwd=folder, program=("-c", PLANTED % code)) as terminal:
        terminal.wait_for("old record")
        terminal.press("!")
        terminal.wait_for((folder / "pressed").exists)
        yield terminal


def end(terminal, how):
    terminal.press(how) if isinstance(how, str) else terminal.process.send_signal(how)
    return 0 if isinstance(how, str) else 128 + how


@pytest.mark.parametrize("how", ["q", "ctrl+c", signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_quitting_and_signals(k2, orders, leftovers, how):
    with Terminal(READ, env=k2.env()) as terminal:
        terminal.wait_for("old record")
        assert orders.names()
        assert leftovers()
        status = end(terminal, how)

        assert terminal.wait() == status
        assert terminal.is_restored
    assert (orders.names(), leftovers()) == ([], [])


@pytest.mark.parametrize("how", ["q", signal.SIGTERM])
def test_while_the_subscription_is_being_created(k2, orders, leftovers, how):
    hold = k2.hold("create_subscription")
    with Terminal(READ, env=k2.env()) as terminal:
        terminal.wait_for(hold.reached.is_set)
        status = end(terminal, how)

        assert terminal.wait() == status
    assert (orders.names(), leftovers()) == ([], [])


def test_a_terminal_closed_during_heavy_drawing(k2, orders, leftovers):
    orders.fill(10_000_000, orders.records(), k2.now_ms() - 60_000, k2.now_ms())
    with Terminal(READ, env=k2.env(), size=(200, 50)) as terminal:
        terminal.wait_for("old record")
        terminal.press(*["pageup"] * 100)
        workers = psutil.Process(terminal.process.pid).children()
        terminal.hang_up()

        assert terminal.wait() == 129
    assert (orders.names(), leftovers()) == ([], [])
    assert workers
    wait_until(lambda: all(map(has_ended, workers)))


def test_a_crash_at_the_start_restores_the_terminal_and_prints_no_secret(k2, orders, leftovers):
    with Terminal(READ, env=k2.env(), program=("-c", CRASH)) as terminal:
        assert terminal.wait() == 1
        assert terminal.is_restored

    assert b"crashed" in terminal.output
    assert k2.token.encode() not in terminal.output
    assert b"old record" not in terminal.output
    assert (orders.names(), leftovers()) == ([], [])


@pytest.mark.leaves_subscriptions
def test_ctrl_c_during_the_clean_up_prints_the_command_that_finishes_it(k2, orders):
    k2.script("delete_subscription", *[10211] * 1000)
    with Terminal(READ, env=k2.env(), size=(250, 30)) as terminal:
        terminal.wait_for("old record")
        terminal.press("q")
        terminal.wait_for("Deleting the temporary subscription")
        terminal.press("ctrl+c")

        assert terminal.wait() == 130
    assert f"k2tui subs rm {orders.names()[0]}".encode() in terminal.output


def test_after_sigkill_no_worker_lives_on_and_the_next_run_cleans_up(k2, orders, run, leftovers):
    orders.fill(20_000, orders.records(), k2.now_ms() - 60_000, k2.now_ms())
    with Terminal(READ, env=k2.env()) as terminal:
        terminal.wait_for("old record")
        workers = psutil.Process(terminal.process.pid).children()
        terminal.process.kill()

    assert workers
    wait_until(lambda: all(map(has_ended, workers)))
    assert orders.names()
    assert run("replay", "-s", "orders", "--limit", 1).status == 0
    assert (orders.names(), leftovers()) == ([], [])


def test_a_closed_terminal_ends_it_even_with_no_hang_up_signal(k2, orders, leftovers):
    deaf = "import signal, k2tui.cli; signal.signal(signal.SIGHUP, signal.SIG_IGN); k2tui.cli.main()"
    with Terminal(READ, env=k2.env(), program=("-c", deaf)) as terminal:
        terminal.wait_for("old record")
        terminal.hang_up()

        assert terminal.process.wait(DEADLINE) == 0
    assert (orders.names(), leftovers()) == ([], [])


def test_ctrl_z_gives_the_terminal_to_the_shell_until_fg(k2, orders):
    with Terminal([*K2TUI, *READ], env=k2.env(), program=("-c", SHELL)) as terminal:
        terminal.wait_for("old record")
        terminal.press("ctrl+z")
        terminal.wait_for(lambda: b"Stopped" in terminal.output and terminal.is_restored)
        orders.append([(k2.now_ms(), b"meanwhile", {})])
        terminal.press("enter")
        terminal.wait_for("meanwhile")
        terminal.press("q")

        assert terminal.wait() == 0
        assert terminal.is_restored


def test_a_stray_sigcont_and_bytes_that_are_not_utf8_do_no_harm(k2, orders):
    with Terminal(READ, env=k2.env()) as terminal:
        terminal.wait_for("old record")
        terminal.process.send_signal(signal.SIGCONT)
        terminal.type(b"\xff")
        terminal.wait_for(lambda: terminal.press("q") or terminal.process.poll() is not None)

        assert terminal.wait() == 0
        assert terminal.is_restored


def test_bugs_become_notices_and_safe_reports_and_the_capture_stays(k2, orders, tmp_path):
    bugs = [
        "self.run_worker(fail_later())",
        "asyncio.ensure_future(fail_later())",
        "self.query_one('DetailPane #content').render_line = lambda y: [][y]",
        "self.query_one('DetailPane #content').refresh()",
        "Confirm.compose_body = lambda self: 1 / 0",
        "self.app.push_screen(Confirm('', '', ''))",
        "{}['old record']",
    ]
    with with_a_bug(k2, tmp_path, "; ".join(bugs)) as terminal:
        terminal.wait_for("because of a bug in k2tui: ZeroDivisionError")
        orders.append([(k2.now_ms(), b"new record", {})])
        terminal.wait_for("Records ─ 2")
        terminal.wait_for(lambda: terminal.press("q") or terminal.process.poll() is not None)

        assert terminal.wait() == 0
    reports = terminal.output.rpartition(b"\x1b[?1049l")[2].decode()
    assert all(f"\n{kind}Error" in reports for kind in ("Value", "Index", "ZeroDivision", "Key"))
    assert "old record" not in reports
    assert k2.token.encode() not in terminal.output


@pytest.mark.parametrize(
    ("stuck", "how"),
    [
        ("spin()", "ctrl+c"),
        ("threading.Event().wait()", signal.SIGTERM),
        ("await asyncio.Event().wait()", "ctrl+c"),
        ("threading.Thread(target=threading.Event().wait).start()", "q"),
    ],
)
def test_it_ends_and_cleans_up_even_when_something_is_stuck(k2, orders, leftovers, tmp_path, stuck, how):
    with with_a_bug(k2, tmp_path, stuck) as terminal:
        status = end(terminal, how)

        assert terminal.wait() == status
        assert terminal.is_restored
    assert (orders.names(), leftovers()) == ([], [])


def test_at_the_deadline_it_ends_anyway_and_the_next_run_cleans_up(k2, orders, run, tmp_path):
    beyond_help = "k2tui.cli.lifecycle._DEADLINE_TICKS = 10; signal.signal(signal.SIGALRM, signal.SIG_IGN)"
    with with_a_bug(k2, tmp_path, f"{beyond_help}; spin()") as terminal:
        status = end(terminal, signal.SIGTERM)

        assert terminal.wait() == status
        assert terminal.is_restored
    assert b"did not finish cleaning up" in terminal.output
    assert orders.names()
    assert run("replay", "-s", "orders", "--limit", 1).status == 0
    assert orders.names() == []
