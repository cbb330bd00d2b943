"""However the app ends in a real terminal, it leaves no subscription, capture or process."""

import signal

import psutil
import pytest

from tests.support.terminal import Terminal
from tests.support.waiting import has_ended, wait_until

READ = ["-s", "orders", "--replay"]
CRASH = """
import k2tui.cli, k2tui.capture
def fail(self, row):
    raise ValueError(self.block_at(row).load().records)
k2tui.capture.Capture.record = fail
k2tui.cli.main()
"""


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


def test_a_crash_restores_the_terminal_and_prints_no_token_and_no_record(k2, orders, leftovers):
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
