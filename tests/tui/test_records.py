"""The records list and the main screen's panes, on saved records."""

import gzip
import json
import re

import pytest
from textual.events import MouseScrollDown

from k2tui.capture import encode_lines
from k2tui.config import Paths, Preferences
from k2tui.model import Record
from k2tui.tui.main_screen import MainScreen
from k2tui.tui.text import bindings_of
from tests.support.captures import START_MS, payments
from tests.tui.harness import press, screen_text, until
from tests.tui.running import REPLAY, context, running, settings_for, settled, view


@pytest.fixture
def saved(tmp_path):
    def save(records):
        (tmp_path / "saved.ndjson").write_bytes(encode_lines(records))
        return tmp_path / "saved.ndjson"

    return save


def selected(pilot):
    return view(pilot).selected.row


def heading(pilot):
    """The titles after the time's."""
    return "".join(re.findall(r"TIME \(\w+\)(.*)", screen_text(pilot.app))[:1]).split()


async def test_keys_and_the_mouse_move_through_the_list(saved):
    async with running(file=saved(payments(3000))) as pilot:
        await settled(pilot)
        table = context(pilot).records.table
        page = table.viewport.height
        places = []
        for key in ("j", "pagedown", "ctrl+u", "G", "k", "g"):
            await press(pilot, key)
            places.append(selected(pilot))
        assert places == [1, 1 + page, 1 + page - round(page / 2), 2999, 2998, 0]

        pilot.app.post_message(MouseScrollDown(None, 9, 9, 0, 0, 0, False, False, False))
        await until(pilot, "Record 4 ")
        await pilot.click(table, offset=(20, 3))
        await until(pilot, "Record 6 ")
        await pilot.click(table, offset=(table.size.width - 1, page))
        await until(pilot, lambda: table.viewport.top == 3000 - page)
        await pilot.double_click(table, offset=(20, page))
        await until(pilot, lambda: context(pilot).detail.has_focus_within)
        assert context(pilot).detail.record.json()["id"] == 2999


async def test_neighbours_matches_and_marks(saved):
    async with running(file=saved(payments(300)), filter="id=100 or id=200") as pilot:
        await settled(pilot)
        assert '"id":101' not in screen_text(pilot.app)
        await press(pilot, "z", "j", "space")
        await until(pilot, "with neighbours · 1 marked")
        await until(pilot, '"id":99')
        places = []
        for key in ("n", "n", "N", "right_square_bracket", "escape"):
            await press(pilot, key)
            places.append(selected(pilot))
        assert places == [200, 200, 100, 101, 200]
        await press(pilot, "n")
        await until(pilot, "There is no later match")
        await press(pilot, "left_square_bracket", "n", "d")
        await until(pilot, "Compare two records")
        await until(pilot, "Record 102")


async def test_keys_typed_ahead_go_where_the_keys_before_them_lead(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with running(file=saved(payments(100))) as pilot:
        await settled(pilot)
        await press(pilot, *"/event-type=failed", "enter", "e", "tab", "tab", *"quiet.ndjson", "enter")
        await until(pilot, "Saved 8 records")
    assert len((tmp_path / "quiet.ndjson").read_bytes().splitlines()) == 8


async def test_a_chosen_column_is_remembered_for_its_stream_alone_until_it_is_reset(k2):
    entries = [(k2.now_ms(), each.content, each.headers) for each in payments(100)]
    k2.add_stream("orders", entries), k2.add_stream("refunds", entries)
    async with running(settings_for(k2, "orders"), plan=REPLAY) as pilot:
        await settled(pilot)
        await until(pilot, lambda: heading(pilot)[:2] == ["EVENT-TYPE", "SIZE"])
        await press(pilot, "enter", "G", "+")
        await until(pilot, "CUSTOMER.CITY")
    async with running(settings_for(k2, "orders"), plan=REPLAY) as pilot:
        await settled(pilot)
        await until(pilot, lambda: heading(pilot)[:2] == ["EVENT-TYPE", "CUSTOMER.CITY"])
        await until(pilot, "refunds")
        await press(pilot, "1", "j", "r", "enter")
        await until(pilot, lambda: view(pilot).title == "refunds")
        await settled(pilot)
        await until(pilot, lambda: heading(pilot)[:2] == ["EVENT-TYPE", "SIZE"])
    async with running(settings_for(k2, "orders"), plan=REPLAY) as pilot:
        await until(pilot, "CUSTOMER.CITY")
        await press(pilot, "A")
        await until(pilot, lambda: heading(pilot)[:2] == ["EVENT-TYPE", "SIZE"])
    assert Preferences(Paths.default(), print).columns(k2.streams["orders"].id) is None


async def test_a_click_on_a_key_in_the_footer_presses_it(saved):
    async def click(words):
        await until(pilot, lambda: words in screen_text(pilot.app).splitlines()[-1])
        await pilot.click("#footer", (screen_text(pilot.app).splitlines()[-1].index(words), 0))

    async with running(file=saved(payments(10)), filter="nowhere") as pilot:
        await until(pilot, "^l clear the filter")
        await click("^l clear")
        await until(pilot, "Records ─ 10 ")
        await click("help")
        await until(pilot, "─ Help: ")


async def test_the_columns_of_large_records_are_filled_in_by_a_worker(saved):
    content = json.dumps({"city": "Lisbon", "padding": "x" * 300_000}).encode()
    records = [
        Record(START_MS, b'{"city":"Porto"}'),
        Record(START_MS, content),
        Record(0, gzip.compress(content)),
    ]
    async with running(file=saved(records)) as pilot:
        await settled(pilot)
        await press(pilot, "enter", "+")
        await until(pilot, lambda: screen_text(pilot.app).count("  Lisbon ") == 2)


async def test_dead_letters_show_as_much_of_their_columns_as_there_is_room_for(saved):
    reasons = {
        "error": "TimeoutError: the warehouse did not answer",
        "attempts": "3",
        "source-timestamp-ms": "5",
    }
    letter = Record(START_MS, b"{}", {f"k2kit-dlq-{name}": value for name, value in reasons.items()})
    async with running(file=saved([letter]), size=(200, 30)) as pilot:
        await settled(pilot)
        await until(pilot, lambda: heading(pilot)[:4] == ["ERROR", "ATTEMPTS", "SOURCE", "TIME"])
        await until(pilot, "did not answer  3         1970-01-01T00:00:00.005Z")
        await pilot.resize_terminal(100, 24)
        await until(pilot, "CONTENT  +2 more")


async def test_panes_take_turns_in_a_narrow_window_and_one_can_fill_it(k2):
    k2.add_stream("orders", [(k2.now_ms(), b"hello", {})])
    async with running(settings_for(k2, "orders"), plan=REPLAY, size=(80, 24)) as pilot:
        await settled(pilot)
        panes = ["Streams", "Records", "Record 1"]

        def shown():
            return [name for name in panes if f"─ {name} " in screen_text(pilot.app)]

        steps = ("tab", panes[1:]), ("x", panes[2:]), ("tab", panes[:1]), ("x", panes), ("escape", panes[1:])
        for key, expected in steps:
            await press(pilot, key)
            await until(pilot, lambda expected=expected: shown() == expected)


async def test_a_full_capture_says_that_it_drops_records(k2):
    orders = k2.add_stream("orders")
    async with running(settings_for(k2, "orders", capture_limit=20_000)) as pilot:
        await settled(pilot)
        orders.append([(k2.now_ms(), each.content, each.headers) for each in payments(20_000)])
        await until(pilot, "The capture is at its limit of 20 kB")
        await until(pilot, " dropped · ")


async def test_a_damaged_file_keeps_its_good_records_and_names_the_line(saved):
    path = saved(payments(3))
    path.write_bytes(path.read_bytes() + b"{oops\n")
    async with running(file=path) as pilot:
        await until(pilot, "Records ─ 3 ")
        await until(pilot, lambda: "line 4" in screen_text(pilot.app).lower())


@pytest.mark.parametrize("source", ["empty file", "no stream"])
async def test_no_command_needs_records_to_be_safe(k2, saved, source):
    keys = [each.key.split(",")[0] for each in bindings_of(MainScreen) if each.key not in ("q", "ctrl+c")]
    app = running(file=saved([])) if source == "empty file" else running(settings_for(k2))
    async with app as pilot:
        await until(pilot, "This file holds no records" if source == "empty file" else "See what changed")
        for key in [*keys, "j", "G", "space", "enter"]:
            await press(pilot, key, "escape")
        assert pilot.app.is_running
        assert len(pilot.app.screen_stack) == 1


async def test_the_palette_runs_an_action_and_the_theme_is_remembered(saved):
    async with running(file=saved(payments(3))) as pilot:
        await settled(pilot)
        await press(pilot, "ctrl+p", *"theme", "enter")
        await until(pilot, "k2-light")
        await press(pilot, *"k2-light", "enter", "ctrl+p", *"local time", "enter")
        await until(pilot, "TIME (LOCAL)")
    assert Preferences(Paths.default(), print).theme == "k2-light"
    async with running(file=saved([])) as pilot:
        assert pilot.app.theme == "k2-light"


async def test_a_page_that_was_painted_ahead_widens_no_column_until_it_is_in_view(saved):
    long = "a-kind-with-a-long-name"
    records = [Record(START_MS, b"row-%d" % row, {"kind": "ab"[row % 2]}) for row in range(300)]
    async with running(file=saved(records)) as pilot:
        await settled(pilot)
        page = context(pilot).records.table.viewport.height
    records[2 * page + 1] = Record(START_MS, b"the-wide-one", {"kind": long})

    async with running(file=saved(records)) as pilot:
        await settled(pilot)
        table = context(pilot).records.table
        before = re.search(r"KIND +SIZE", screen_text(pilot.app))[0]
        await press(pilot, "pagedown")
        await until(pilot, lambda: 2 * page + 1 in [ref.row for ref in table._painter._cells])
        context(pilot).screen.tick()
        assert before in screen_text(pilot.app)

        await press(pilot, "pagedown")
        await until(pilot, re.compile(f"{long} +12 B +the-wide-one"))
        listed = re.findall(r" B +row-(\d+)", screen_text(pilot.app))
        assert listed == [str(row) for row in range(2 * page, 3 * page) if row != 2 * page + 1]
