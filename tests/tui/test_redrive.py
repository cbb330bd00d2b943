"""The redrive dialog, from choosing records to the account of what was stored."""

import signal

import pytest
from msgspec.structs import astuple
from textual.widgets import Input

from k2tui.config import Paths
from k2tui.filters import parse
from k2tui.model import Record, Window
from k2tui.reading import Plan
from k2tui.tui.screens.redrive import RedriveDialog
from k2tui.workspace.workspace import Workspace
from tests.support.captures import filter_of
from tests.support.terminal import Terminal
from tests.support.waiting import caught_up, eventually
from tests.tui.harness import press, reversed_text, screen_text, show, until
from tests.tui.running import REPLAY, context, running, settings_for, settled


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
def letters(k2, orders):
    return k2.add_stream("orders_dlq", [astuple(letter(number)) for number in range(6)])


@pytest.fixture
async def parts(k2, letters):
    """A workspace that has read six dead letters, and a function that makes the dialog for them."""
    async with Workspace(settings_for(k2), Paths.default()) as workspace:
        feed = workspace.read(await workspace.catalogue.resolve("orders_dlq"), REPLAY)
        workspace.show(workspace.view_of(feed))
        await eventually(lambda: not feed.snapshot().shortfall)

        def dialog(marks=(), row=None):
            for each in marks:
                workspace.feeds[0].marks.mark(each)
            return RedriveDialog(workspace, workspace.feeds[0], ["orders"], row)

        yield workspace, dialog


async def preview(pilot):
    await press(pilot, "enter")
    await until(pilot, "will be sent to orders")


def numbers(stream):
    return [int(content[7:]) for _, content, _ in stream.records()]


async def test_what_was_previewed_is_what_is_sent(parts, orders, letters):
    workspace, dialog = parts
    workspace.set_filter(parse("k2kit-dlq-error=timeout", now_ms=0))
    await caught_up(workspace.view.search)
    async with show(dialog()) as pilot:
        await until(pilot, "Matching (3)")
        await preview(pilot)
        await until(pilot, "3 records")
        await until(pilot, "Filter: k2kit-dlq-error=timeout")
        await until(pilot, "2 subscriptions will receive them: billing, analytics.")
        letters.append([astuple(letter(7))])
        await eventually(lambda: len(workspace.feeds[0].capture) == 7)
        await press(pilot, "ctrl+s")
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
        await press(pilot, "enter")
        await until(pilot, lambda: pilot.app.screen is form and "working" not in screen_text(pilot.app))
        assert k2.audit.requests["produce"] == 0
        form.query_one("#keep").value = True
        await preview(pilot)
        await press(pilot, "ctrl+s")
        await until(pilot, lambda: pilot.app.results == [2])
    assert [headers["k2kit-id"] for _, _, headers in orders.records()] == ["id-0", "id-4"]


async def test_a_note_for_the_post_mortem_does_not_come_before_the_filter(parts):
    workspace, dialog = parts
    workspace.feeds[0].marks.mark(1, "the first time-out")
    workspace.set_filter(filter_of("timeout"))
    await caught_up(workspace.view.search)
    async with show(dialog()) as pilot:
        await until(pilot, "Matching (3)")


async def test_without_colour_the_preview_shows_only_its_own_buttons_and_fills_one(parts, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with show(parts[1]()) as pilot:
        await preview(pilot)
        assert screen_text(pilot.app).count("Cancel") == 1
        await until(pilot, "╔═ Redrive to orders")
        await until(pilot, lambda: reversed_text(pilot.app) == "Cancel")
        await press(pilot, "shift+tab")
        await until(pilot, lambda: reversed_text(pilot.app) == "Send 6 records (ctrl+s)")


async def test_an_unknown_outcome_stops_it_with_an_account(k2, parts, orders):
    k2.script("produce", 10212)
    async with show(parts[1]()) as pilot:
        pilot.app.screen.query_one("#rate", Input).value = "4"
        await preview(pilot)
        await press(pilot, "ctrl+s")
        await until(pilot, "The redrive stopped")
        await until(pilot, "May be stored: 4 records, no. 1 to no. 4")
        await until(pilot, "Not sent: all from no. 5 on")
        await until(pilot, "no. 5  2026-09-23T12:00:00.004Z  k2kit-id=id-4")
        await press(pilot, "escape")
        await until(pilot, lambda: pilot.app.results == [0])
    assert numbers(orders) == [0, 1, 2, 3]


async def test_cancelling_waits_for_the_request_in_flight(k2, parts, orders):
    hold = k2.hold("produce")
    async with show(parts[1]()) as pilot:
        pilot.app.screen.query_one("#rate", Input).value = "2"
        await preview(pilot)
        await press(pilot, "ctrl+s")
        await eventually(hold.reached.is_set)
        await press(pilot, "escape")
        hold.release()
        await until(pilot, "Stored: 2 records")
        assert "May be stored" not in screen_text(pilot.app)
    assert numbers(orders) == [0, 1]


async def test_a_bad_rate_and_an_empty_choice_are_refused(parts):
    workspace, dialog = parts
    workspace.set_filter(parse("nothing-has-this", now_ms=0))
    async with show(dialog()) as pilot:
        for rate, problem in [("fast", "That is not a rate."), ("", "No record is chosen.")]:
            pilot.app.screen.query_one("#rate", Input).value = rate
            await press(pilot, "enter")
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


async def test_a_second_redrive_leaves_out_what_went_and_tells_identical_letters_apart(
    parts, orders, letters
):
    workspace, dialog = parts
    letters.append([astuple(letter(5))])
    await eventually(lambda: len(workspace.feeds[0].capture) == 7)
    async with show(dialog(marks={6})) as pilot:
        await preview(pilot)
        await press(pilot, "ctrl+s")
        await until(pilot, lambda: pilot.app.results == [1])
        await pilot.app.push_screen(dialog())
        await press(pilot, "enter")
        await until(pilot, "Nothing is left to send")
        await press(pilot, "escape")
        workspace.feeds[0].marks.clear()
        await pilot.app.push_screen(dialog(marks={5}))
        pilot.app.screen.query_one("#drop", Input).value = "kind, k2tui-original-id"
        await preview(pilot)
        await press(pilot, "ctrl+s")
        await until(pilot, lambda: len(orders.records()) == 2)
    first, second = (headers for _, _, headers in orders.records())
    assert second == {"k2kit-id": first["k2kit-id"]}


async def test_nothing_goes_from_an_unfinished_read_and_the_preview_names_a_window(k2, parts):
    workspace, dialog = parts
    source = workspace.feeds[0].target
    workspace.close(workspace.feeds)
    await eventually(lambda: not k2.streams["orders_dlq"].names())
    hold = k2.hold("consume")
    feed = workspace.read(source, Plan(Window(None, letter(4).timestamp_ms), True, False))
    async with show(dialog()) as pilot:
        await press(pilot, "enter")
        await until(pilot, "Let it finish")
        hold.release()
        await eventually(lambda: not feed.snapshot().shortfall)
        await preview(pilot)
        await until(pilot, "The window leaves out any dead letters from")


async def test_nothing_acts_on_the_matches_of_a_half_typed_filter(k2, letters):
    async with running(settings_for(k2, "orders_dlq"), plan=REPLAY) as pilot:
        await settled(pilot)
        main_screen = pilot.app.screen
        await press(pilot, "slash", *"k2kit-dlq-error~t|(tim", "enter")
        await settled(pilot)
        assert context(pilot).records.box.error
        for keys in ("R", "e", "c", "W", "M", "F", "colon", "asterisk", "enter up number_sign"):
            pilot.app.clear_notifications()
            await until(pilot, lambda: "The filter has an error" not in screen_text(pilot.app))
            await press(pilot, *keys.split())
            await until(pilot, "The filter has an error")
            assert pilot.app.screen is main_screen, keys
        await press(pilot, "slash", *"eout)", "enter")
        await settled(pilot)
        await press(pilot, "R")
        await until(pilot, "Matching (3)")
