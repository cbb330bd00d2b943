"""With an account's 20 streams open, every ending gives all of them back, within the request allowance."""

import signal
from functools import partial

import pytest

from k2tui.api import RequestBudget
from k2tui.model import MAX_STREAMS
from tests.support.terminal import Terminal

CAN_CRASH = """
import k2tui.cli, k2tui.tui.app
k2tui.tui.app.MainScreen.key_exclamation_mark = lambda self: self.app._crash(SystemError())
k2tui.cli.main()
"""


@pytest.fixture
def subscriptions(k2):
    streams = [
        k2.add_stream(f"stream_{number:02}", [(k2.now_ms() - 60_000, b"record %d" % number, {})])
        for number in range(MAX_STREAMS)
    ]
    return lambda: [name for stream in streams for name in stream.names()]


@pytest.mark.parametrize("how", ["q", "ctrl+c", signal.SIGTERM, "hang up", "crash", signal.SIGKILL])
def test_every_ending(k2, subscriptions, leftovers, run, how):
    with Terminal(["--all-streams", "--replay"], env=k2.env(), program=("-c", CAN_CRASH)) as terminal:
        terminal.wait_for("Records ─ 20 in 20 streams")
        assert len(subscriptions()) == MAX_STREAMS
        if how == "hang up":
            terminal.hang_up()
        elif isinstance(how, str):
            terminal.press("!" if how == "crash" else how)
        else:
            terminal.process.send_signal(how)
        assert terminal.wait() == {"q": 0, "ctrl+c": 0, "hang up": 129, "crash": 1, 15: 143, 9: -9}[how]
    assert k2.audit.control_requests <= RequestBudget().remaining
    if how == signal.SIGKILL:
        assert run("replay", "-s", "stream_00", "--limit", 1).status == 0
    assert (subscriptions(), leftovers()) == ([], [])


def test_an_ending_while_some_are_still_being_created(k2, subscriptions, leftovers):
    holds = [k2.hold("create_subscription") for _ in range(5)]
    with Terminal(["--all-streams", "--replay"], env=k2.env()) as terminal:
        terminal.wait_for(lambda: all(hold.reached.is_set() for hold in holds))
        terminal.wait_for("Records ─ 15 in 20 streams")
        terminal.process.send_signal(signal.SIGTERM)

        assert terminal.wait() == 143
    assert (subscriptions(), leftovers()) == ([], [])


def test_large_streams_share_the_files_that_may_be_open(k2, run):
    """Replies are slow and batches are small, so each read would take many connections."""
    resource = pytest.importorskip("resource")
    k2.switches.batch_records, k2.switches.latency = 1, 0.1
    for number in range(MAX_STREAMS):
        k2.add_stream(f"stream_{number:02}", [(k2.now_ms() - 60_000, b"x", {})] * 30)
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (200, 200))
    counted = run("replay", "--all-streams", "--count", preexec_fn=limit)
    assert (counted.status, counted.lines) == (0, ["600"])
