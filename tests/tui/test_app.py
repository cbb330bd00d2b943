"""Starting, steering and ending reads in the whole app, on a local K2."""

import json
import re
import shlex

import pytest
from textual.widgets import Input

from k2tui.cli.parser import parse
from k2tui.config import Paths, Settings
from k2tui.emulator import Hold
from k2tui.model import Window
from k2tui.reading import Plan
from k2tui.tui.context import Outcome
from k2tui.units import iso, now_ms
from tests.support.captures import all_records
from tests.tui.harness import press, screen_text, type_text, until, until_gone
from tests.tui.running import REPLAY, context, running, settings_for, settled, view

MINUTE = 60_000


def events(k2, numbers, minutes_ago=0):
    stamp = k2.now_ms() - minutes_ago * MINUTE
    return [(stamp, b'{"n":%d}' % number, {"kind": ("even", "odd")[number % 2]}) for number in numbers]


def captured(pilot):
    capture = view(pilot).feeds[0].capture
    return [record.json()["n"] for record in all_records(capture)]


@pytest.fixture
def orders(k2):
    """Ten records from three hours ago, and ten from half an hour ago."""
    return k2.add_stream("orders", events(k2, range(10), 180) + events(k2, range(10, 20), 30))


async def test_browsing_creates_nothing_and_enter_tails_the_chosen_stream(k2, orders):
    k2.add_stream("clicks")
    async with running(settings_for(k2)) as pilot:
        await until(pilot, "Streams 2/20")
        await press(pilot, "j", "tab", "shift+tab")
        await until(pilot, "See what changed")
        assert not k2.audit.requests["create_subscription"]
        await press(pilot, "enter")
        await until(pilot, "Waiting for records on orders")
        await until(pilot, "○ quiet")
        orders.append(events(k2, [20]))
        await until(pilot, "● live")
        await press(pilot, "t", "escape", "escape")
        await until(pilot, lambda: captured(pilot) == [20])
        await press(pilot, "q")
    assert pilot.app.return_value is Outcome.QUIT


async def test_a_replay_asks_for_its_window_and_stops_and_resumes_with_no_gap(k2, orders):
    async with running(settings_for(k2, "orders")) as pilot:
        await until(pilot, "Waiting for records")
        await press(pilot, "r", *"90", "enter")
        await until(pilot, "Give a duration ago")
        await press(pilot, "m", "enter")
        await until(pilot, "Records ─ 10 ")
        await press(pilot, "s")
        await until(pilot, "Reading is stopped")
        orders.append(events(k2, range(20, 25)))
        await press(pilot, "s")
        await until(pilot, "Records ─ 15 ")
        assert captured(pilot) == list(range(10, 25))
        assert k2.audit.requests["create_subscription"] == 2

        await press(pilot, *"/since:4h", "enter")
        await until(pilot, "The filter starts before the capture does")
        await press(pilot, "r", "enter")
        await until(pilot, "25 of 25")
        await until_gone(pilot, "starts before")


async def test_each_stream_keeps_its_tab_and_closing_one_asks_about_its_marks(k2, orders):
    k2.add_stream("payments")
    async with running(settings_for(k2, "orders"), plan=REPLAY) as pilot:
        await settled(pilot)
        await until(pilot, "payments")
        await press(pilot, "g", "space", *"/kind=odd", "enter", "1", "j", "enter")
        await until(pilot, "The stream is empty")
        await press(pilot, "ctrl+l", "<")
        await until(pilot, "10 of 20 · 1 marked")
        assert (context(pilot).records.box.text, view(pilot).selected.row) == ("kind=odd", 1)
        await press(pilot, "ctrl+w")
        await until(pilot, "Not saved: 1 mark")
        await press(pilot, "escape")
        assert len(captured(pilot)) == 20
        await press(pilot, "ctrl+w", "d")
        await until(pilot, "The stream is empty")
        await until(pilot, lambda: not orders.names())


async def test_trouble_a_gap_and_the_end_of_a_read_are_shown_and_the_capture_is_kept(k2, orders):
    async with running(settings_for(k2, "orders"), plan=REPLAY) as pilot:
        await settled(pilot)
        k2.switches.down = True
        await until(pilot, "↻ reconnecting")
        await until(pilot, "Trying again")
        orders.unsubscribe(*orders.names())
        k2.switches.down = False
        await until(pilot, "gap: records may be missing or repeated")
        await until(pilot, "· 1 gap")
        k2.delete_stream(orders)
        await until(pilot, "✗ failed")
        await until(pilot, "K2 10200")
        await press(pilot, *"/kind=odd", "enter", "s")
        await until(pilot, "10 of 20")
        await until(pilot, "This read has ended")


@pytest.mark.parametrize(
    ("second_reply", "caveat"),
    [(Hold, "The read has not reached its end"), (lambda: 10209, "The read failed"), (lambda: None, "")],
    ids=["replaying", "failed", "caught up"],
)
async def test_export_and_redrive_say_when_the_read_is_unfinished(k2, orders, tmp_path, second_reply, caveat):
    k2.script("consume", None, fault := second_reply())
    async with running(settings_for(k2, "orders"), plan=REPLAY) as pilot:
        await until(pilot, "Records ─ 20 ")
        if not isinstance(fault, Hold):
            await settled(pilot)
        await press(pilot, "R", *"orders", "enter")
        await until(pilot, caveat or "will be sent")
        if not caveat:  # or there is no preview to leave
            await press(pilot, "escape")
        await until(pilot, lambda: "Preview" in (text := screen_text(pilot.app)) and "working" not in text)
        await press(pilot, "escape", "e")
        await until(pilot, "NDJSON, zstd")
        pilot.app.screen.query_one(Input).value = str(tmp_path / "out.ndjson")
        await press(pilot, "ctrl+s")
        notice = ["Saved 20 records", *[caveat] * bool(caveat)]
        await until(
            pilot, lambda: re.findall("Saved 20 records|The read [a-z ]+", screen_text(pilot.app)) == notice
        )
        if isinstance(fault, Hold):
            fault.release()


async def test_a_consumer_from_before_the_capture_is_found_by_the_replay_that_is_offered(k2, orders):
    orders.subscribe("billing", position=7, age_seconds=9000)
    async with running(settings_for(k2, "orders")) as pilot:
        await settled(pilot)
        await until(pilot, "billing")
        await press(pilot, "2", "enter")
        await until(pilot, "Replay orders to find it?")
        await press(pilot, "enter")
        await until(pilot, "billing is here")
        assert view(pilot).selected.row == 7
        await press(pilot, "escape")
        await until_gone(pilot, "billing is here")
    assert "billing" not in k2.audit.touched


async def test_the_view_is_copied_as_a_command_that_means_the_same_later(k2, orders, monkeypatch):
    monkeypatch.setenv("SSH_TTY", "1")
    since = now_ms() - 60 * MINUTE
    plan, wanted = Plan(Window(since), replay=True), """-kind=odd or "it's" until:10m"""
    async with running(settings_for(k2, "orders"), plan=plan, filter=wanted) as pilot:
        await settled(pilot)
        await press(pilot, "c")
        program, *words = shlex.split(await until(pilot, lambda: pilot.app.clipboard))
        until_ms = context(pilot).records.box.filter.window.until_ms
    args = parse(words)
    assert (program, *args.streams, args.since, args.until) == ("k2tui", "orders", iso(since), iso(until_ms))
    assert args.filter[0].startswith("""-kind=odd or "it's" until:20""")


async def test_read_only_is_shown_and_refuses_to_send(k2, orders):
    async with running(settings_for(k2, "orders", read_only=True), plan=REPLAY) as pilot:
        await settled(pilot)
        await until(pilot, lambda: "read-only" in screen_text(pilot.app).splitlines()[0])
        await press(pilot, "p", "E", "R")
        await until(pilot, "will not send records in read-only mode")
        assert len(pilot.app.screen_stack) == 1


async def test_an_unknown_stream_names_the_near_ones_and_leaves_the_list_to_choose_from(k2, orders):
    async with running(settings_for(k2, "order"), size=(80, 24), plan=REPLAY) as pilot:
        await until(pilot, "Did you mean orders?")
        await until(pilot, "Streams 1/20")
        await press(pilot, "enter")
        await until(pilot, "Records ─ 20 ")


async def test_each_partial_token_gets_what_it_is_allowed(k2, orders):
    async with running(settings_for(k2, "orders", token=k2.token_for("read"))) as pilot:
        await until(pilot, "Streams 1/20")
        await until(pilot, "K2 Consume")
    consume = {"token": k2.token_for("consume"), "account_id": None, "endpoint": k2.endpoint(orders)}
    async with running(settings_for(k2, orders.id, **consume), plan=REPLAY) as pilot:
        await until(pilot, "Records ─ 20 ")
        await press(pilot, "ctrl+r", "2")
        await until(pilot, "▸this k2tui")
        await press(pilot, "enter")
        await until(pilot, "place is worked out from its lag")


async def test_a_stream_given_by_its_id_and_endpoint_is_shown_by_its_name(k2, orders):
    async with running(settings_for(k2, orders.id, endpoint=k2.endpoint(orders))) as pilot:
        await until(pilot, "k2tui  orders")


async def test_a_notice_keeps_clear_of_a_dialogs_buttons_and_escape_puts_it_away(k2, orders):
    async with running(settings_for(k2, "orders"), size=(80, 24), plan=REPLAY) as pilot:
        await settled(pilot)
        pilot.app.notify("Saved " + "far " * 30, timeout=600)
        await press(pilot, "r")
        await until(pilot, lambda: all(each in screen_text(pilot.app) for each in ("Saved far", "Cancel")))
        await until(pilot, lambda: "far" not in "".join(screen_text(pilot.app).splitlines()[12:]))
        await press(pilot, "escape")
        await until(pilot, lambda: "far" in "".join(screen_text(pilot.app).splitlines()[12:]))
        await press(pilot, "escape")
        await until_gone(pilot, "Saved far")


async def test_a_first_run_asks_for_a_token_and_then_reads(k2, orders):
    async with running(Settings(stream="orders", api_base_url=k2.api_base_url), plan=REPLAY) as pilot:
        await until(pilot, "Connect to K2")
        await press(pilot, "escape")
        await until(pilot, "Not connected")
        await press(pilot, "P")
        await until(pilot, "this run")
        await type_text(pilot, k2.token)
        await press(pilot, "enter")
        await until(pilot, "Records ─ 20 ")
        await until(pilot, "Streams 1/20")


async def test_a_first_run_can_go_to_the_demo_instead(k2):
    async with running(Settings(api_base_url=k2.api_base_url)) as pilot:
        await until(pilot, "Try the demo")
        pilot.app.screen.query_one("#demo").press()
        await until(pilot, lambda: pilot.app.return_value)
    assert pilot.app.return_value is Outcome.DEMO


async def test_the_demo_leaves_no_preference_behind_but_the_theme(k2, orders):
    async with running(settings_for(k2, "orders"), plan=REPLAY, demo=True) as pilot:
        await settled(pilot)
        await press(pilot, *"/kind=odd", "enter", "enter", "G", "+")
        pilot.app.theme = "k2-light"
        await until(pilot, lambda: Paths.default().preferences.exists())
        assert list(context(pilot).workspace.preferences.history) == ["kind=odd"]
    assert json.loads(Paths.default().preferences.read_text()) == {"theme": "k2-light"}


async def test_a_filter_typed_as_the_first_tab_opens_is_kept(k2, orders):
    async with running(settings_for(k2)) as pilot:
        workspace, records = context(pilot).workspace, context(pilot).records
        target = await workspace.catalogue.resolve("orders")
        records.box.apply("typed")  # the pane has yet to hear of it
        workspace.read(target, REPLAY)
        workspace.show(workspace.tabs[0])
        records.update()
        assert (records.box.text, view(pilot).filter.text) == ("typed", "typed")
