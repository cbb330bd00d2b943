"""The redrive dialog, from choosing records to the account of what was stored."""

import signal
from functools import partial

import pytest
from textual.widgets import Checkbox, Input

from k2tui.capture import Capture, pack
from k2tui.filters import parse
from k2tui.model import Record
from k2tui.query import CapturedStream, Search, Workers
from k2tui.tui.screens.redrive import RedriveDialog
from tests.support.account import connected
from tests.support.terminal import Terminal
from tests.support.waiting import eventually
from tests.tui.harness import reversed_text, screen_text, show, until


def letter(number):
    error = "timeout" if number % 2 else "[/bad] json"
    headers = {"k2kit-id": f"id-{number}", "k2kit-dlq-error": error, "kind": "order"}
    return Record(1_790_164_800_000 + number, b"order \xff%d" % number, headers)


@pytest.fixture
def orders(k2):
    stream = k2.add_stream("orders")
    stream.subscribe("billing")
    stream.subscribe("analytics")
    return stream


@pytest.fixture
async def parts(k2, orders):
    """A search over six dead letters, and a function that makes the dialog for it."""
    k2.add_stream("orders_dlq")
    async with connected(k2) as (catalogue, resources), Workers() as workers:
        capture = Capture(resources.scratch(), 10**8)
        capture.append(pack([letter(number) for number in range(6)]))
        search = Search([CapturedStream(capture)], workers)
        source = await catalogue.resolve("orders_dlq")
        names = ["orders", "orders_dlq"]
        yield (
            search,
            partial(RedriveDialog, catalogue, resources, search, lambda: "", source=source, names=names),
        )
        search.close()
        capture.close()


async def preview(pilot):
    await pilot.press("enter")
    await until(pilot, "will be sent to orders")


def numbers(stream):
    return [int(content[7:]) for _, content, _ in stream.records()]


async def test_what_was_previewed_is_what_is_sent(parts, orders):
    search, dialog = parts
    search.set_filter(parse("k2kit-dlq-error=timeout", now_ms=0))
    await search.settled()
    async with show(dialog()) as pilot:
        assert "Matching (3)" in screen_text(pilot.app)
        await preview(pilot)
        assert "3 records" in screen_text(pilot.app)
        assert "2 subscriptions will receive them: billing, analytics." in screen_text(pilot.app)
        search.streams[0].capture.append(pack([letter(7)]))
        await pilot.press("ctrl+s")
        await until(pilot, "Sent 3 records to orders.")
        await until(pilot, lambda: pilot.app.results == [3])
    assert numbers(orders) == [1, 3, 5]
    _, content, headers = orders.records()[0]
    assert content == letter(1).content
    assert headers.pop("k2kit-id") != "id-1"
    assert headers == {"kind": "order", "k2tui-original-id": "id-1"}


async def test_a_stray_enter_sends_nothing_and_marks_come_first(k2, parts, orders):
    async with show(parts[1](marks={4, 0}, row=2)) as pilot:
        form = pilot.app.screen
        await preview(pilot)
        await pilot.press("enter")
        await until(pilot, lambda: pilot.app.screen is form and "working" not in screen_text(pilot.app))
        assert k2.audit.requests["produce"] == 0
        form.query_one(Checkbox).value = True
        await preview(pilot)
        await pilot.press("ctrl+s")
        await until(pilot, lambda: pilot.app.results == [2])
    assert [headers["k2kit-id"] for _, _, headers in orders.records()] == ["id-0", "id-4"]


async def test_without_colour_the_preview_shows_only_its_own_buttons_and_fills_one(parts, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with show(parts[1]()) as pilot:
        await preview(pilot)
        assert screen_text(pilot.app).count("Cancel") == 1
        assert "╔═ Redrive to orders" in screen_text(pilot.app)
        assert reversed_text(pilot.app) == "Cancel"
        await pilot.press("shift+tab")
        assert reversed_text(pilot.app) == "Send 6 records (ctrl+s)"


async def test_an_unknown_outcome_stops_it_with_an_account(k2, parts, orders):
    k2.script("produce", 10212)
    async with show(parts[1]()) as pilot:
        pilot.app.screen.query_one("#rate", Input).value = "4"
        await preview(pilot)
        await pilot.press("ctrl+s")
        await until(pilot, "The redrive stopped")
        assert "May be stored: 4 records, no. 1 to no. 4" in screen_text(pilot.app)
        assert "Not sent: all from no. 5 on" in screen_text(pilot.app)
        assert "no. 5  2026-09-23T12:00:00.004Z  k2kit-id=id-4" in screen_text(pilot.app)
        await pilot.press("escape")
        await until(pilot, lambda: pilot.app.results == [0])
    assert numbers(orders) == [0, 1, 2, 3]


async def test_cancelling_waits_for_the_request_in_flight(k2, parts, orders):
    hold = k2.hold("produce")
    async with show(parts[1]()) as pilot:
        pilot.app.screen.query_one("#rate", Input).value = "2"
        await preview(pilot)
        await pilot.press("ctrl+s")
        await eventually(hold.reached.is_set)
        await pilot.press("escape")
        hold.release()
        await until(pilot, "Stored: 2 records")
        assert "May be stored" not in screen_text(pilot.app)
    assert numbers(orders) == [0, 1]


async def test_a_bad_rate_and_an_empty_choice_are_refused(parts):
    search, dialog = parts
    search.set_filter(parse("nothing-has-this", now_ms=0))
    async with show(dialog()) as pilot:
        for rate, problem in [("fast", "That is not a rate."), ("", "No record is chosen.")]:
            pilot.app.screen.query_one("#rate", Input).value = rate
            await pilot.press("enter")
            await until(pilot, problem)


@pytest.mark.parametrize("signalled", [False, True], ids=["ctrl+c", "sigterm"])
def test_an_app_that_ends_during_a_redrive_leaves_the_account_on_the_terminal(k2, orders, signalled):
    k2.add_stream("orders_dlq", [(1, b"first", {}), (2, b"last", {})])
    hold = k2.hold("produce")
    with Terminal(["-s", "orders_dlq", "--replay"], env=k2.env()) as terminal:
        terminal.wait_for("last")
        terminal.press("R")
        terminal.wait_for("Preview")
        terminal.press("orders", "enter")
        terminal.wait_for("will be sent to orders")
        terminal.press("ctrl+s")
        terminal.wait_for(hold.reached.is_set)
        if signalled:
            terminal.process.send_signal(signal.SIGTERM)
        else:
            terminal.press("ctrl+c")
        terminal.wait()
        hold.release()
        after_the_app = terminal.output.rpartition(b"\x1b[?1049l")[2]
        assert b"May be stored: 2 records, no. 1 to no. 2" in after_the_app
        assert b"Traceback" not in after_the_app
