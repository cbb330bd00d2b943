import gzip
import json
import time
from base64 import b64encode
from contextlib import asynccontextmanager
from itertools import count

import pytest

from k2tui.filters import parse
from k2tui.model import Decoding, Record
from k2tui.tui.themes import palette
from k2tui.tui.widgets.detail import DetailPane, views
from tests.tui.harness import press, screen_text, show, until

ORDER = b'{"id":7,"note":"null","customer":{"city":"Malm\\u00f6"},"items":[{"qty":2},{"qty":10}],"amt":19.90}'
HEADERS = {"event-type": "order paid", "context": b64encode(b'{"user":"bob"}').decode()}


@pytest.fixture(autouse=True)
def _over_ssh(monkeypatch):
    monkeypatch.setenv("SSH_TTY", "/dev/pts/1")


@asynccontextmanager
async def detail(content, headers=None, filter_text="", decoding=None, size=(60, 20)):
    pane = DetailPane()
    async with show(pane, size=size) as pilot:
        record = Record(0, content, headers or {})
        pane.show(record, "Record 1", decoding or Decoding(), parse(filter_text, now_ms=0))
        pane.focus_content()
        await pilot.pause()
        yield pilot, pane


def lines(pilot):
    """The pane's lines, with no border, guide or padding."""
    inside = (line[1:-2].translate(str.maketrans("│▌", "  ")) for line in screen_text(pilot.app).split("\n"))
    return [" ".join(line.split()) for line in list(inside)[1:-1] if line.strip(" ─")]


def highlighted(pilot):
    fill = palette(pilot.app).match.bgcolor
    strips = [view.render_line(y) for view in pilot.app.query("RowsView") for y in range(view.size.height)]
    return [segment.text for strip in strips for segment in strip if segment.style.bgcolor == fill]


def sent(pilot, kind):
    return [message for message in pilot.app.messages if isinstance(message, kind)]


async def test_it_shows_headers_and_a_tree_that_folds():
    async with detail(gzip.compress(ORDER), {"event-type": "paid"}) as (pilot, _):
        top = ["event-type paid", "id 7", 'note "null"']
        items = ["▾ items [2]", "▾ 0 {1}", "qty 2", "▾ 1 {1}", "qty 10", "amt 19.90"]
        await until(pilot, lambda: lines(pilot) == [*top, "▾ customer {1}", 'city "Malmö"', *items])
        await until(pilot, "Record 1 ─ JSON · gzip")
        await press(pilot, *"jjjhh")
        await until(pilot, lambda: lines(pilot) == [*top, '▸ customer {"city":"Malmö"}', *items])
        await press(pilot, "o")
        await until(pilot, lambda: lines(pilot)[-2:] == ['▸ items [{"qty":2},{"qty":10}]', "amt 19.90"])
        await press(pilot, "l")
        await until(pilot, lambda: 'city "Malmö"' in lines(pilot))


async def test_each_view_shows_and_copies_its_own_form():
    stored = gzip.compress(b"one\ntwo", mtime=0)
    as_base64 = b64encode(stored).decode()
    views = [("one", "one\ntwo"), ("one", "one\ntwo"), ("0000 1f 8b 08", as_base64), (as_base64, as_base64)]
    async with detail(stored) as (pilot, pane):
        for start, copied in views:
            pilot.app._clipboard = ""
            pane.copy()
            assert await until(pilot, lambda: pilot.app.clipboard) == copied
            await until(pilot, lambda start=start: "\n".join(lines(pilot)).startswith(start))
            pane.cycle_view()


async def test_keys_on_a_field_ask_for_it_in_any_element_and_copy_its_exact_path():
    async with detail(ORDER) as (pilot, _):
        await press(pilot, *"j=j-jjjjjj=+#.")
        terms = [message.term for message in sent(pilot, DetailPane.TermChosen)]
        assert terms == ['.note="null"', "-.customer=*", ".items[].qty=10"]
        for kind in (DetailPane.ColumnChosen, DetailPane.TopValuesChosen):
            assert [str(message.field) for message in sent(pilot, kind)] == [".items[].qty"]
        assert await until(pilot, lambda: pilot.app.clipboard) == ".items[1].qty"


async def test_moving_up_reaches_the_headers_where_the_same_keys_work():
    async with detail(ORDER, HEADERS) as (pilot, pane):
        await press(pilot, *"k-jb")
        assert sent(pilot, DetailPane.TermChosen)[0].term == '-h:event-type="order paid"'
        await until(pilot, lambda: 'context ‹decoded› {"user":"bob"}' in lines(pilot))
        pane.copy()
        assert await until(pilot, lambda: pilot.app.clipboard) == HEADERS["context"]


@pytest.mark.parametrize(
    ("keys", "copied"), [("jjj", "Malmö"), ("jj", r'{"city":"Malm\u00f6"}'), ("G", "19.90")]
)
async def test_a_value_is_copied_as_written_and_a_string_without_its_quotes(keys, copied):
    async with detail(ORDER) as (pilot, pane):
        await press(pilot, *keys)
        pane.copy()
        assert await until(pilot, lambda: pilot.app.clipboard) == copied


async def test_b_decodes_a_field_and_b_within_it_stops():
    content = json.dumps({"id": 7, "body": json.dumps({"n": 1})}).encode()
    async with detail(content) as (pilot, pane):
        await press(pilot, *"bjb")
        await until(pilot, "This field holds neither base64 nor JSON.")
        (changed,) = sent(pilot, DetailPane.DecodingChanged)
        pane.show(pane.record, "Record 1", changed.decoding, parse("", now_ms=0))
        await press(pilot, *"jb")
        await until(pilot, lambda: lines(pilot)[:3] == ["id 7", "▾ body {1}", "n 1"])
        assert sent(pilot, DetailPane.DecodingChanged)[1].decoding == Decoding()


@pytest.mark.parametrize(
    ("content", "refusal"),
    [(b"text", "acts on a header"), (b'"%s"' % (b"x" * 3000), "too long for a filter")],
    ids=["text", "long"],
)
async def test_a_term_that_cannot_be_made_is_explained(content, refusal):
    async with detail(content) as (pilot, _):
        await press(pilot, "=")
        await until(pilot, refusal)
        assert not sent(pilot, DetailPane.TermChosen)


async def test_only_the_values_that_match_are_highlighted():
    async with detail(ORDER, HEADERS, "malmö .items[].qty>=10 .amt=7 paid") as (pilot, _):
        await until(pilot, lambda: highlighted(pilot) == ["paid", "Malmö", "10"])


async def test_n_finds_a_match_that_is_folded_away_and_past_the_edge():
    content = json.dumps({"a": {"b": "x" * 3000 + " needle"}}).encode()
    async with detail(content, filter_text="needle") as (pilot, pane):
        pane.toggle_wrap()
        await press(pilot, *"on")
        assert await until(pilot, lambda: highlighted(pilot)) == ["needle"]
        await press(pilot, "n")
        await until(pilot, "No match below the cursor.")


async def test_wrapping_loses_no_character_and_splits_none():
    text = "注文確認👩‍🚒e\u0301\x1b" * 9
    async with detail(text.encode(), size=(23, 20)) as (pilot, _):
        await until(pilot, lambda: "".join(lines(pilot)) == text.replace("\x1b", r"\x1b"))
        assert all(line.count("👩") == line.count("👩‍🚒") for line in lines(pilot))


async def test_a_large_record_is_laid_out_only_as_far_as_it_is_read():
    async with detail(json.dumps([f"item {number}" for number in range(5000)]).encode()) as (pilot, pane):
        assert len(pane.query_one("#content").rows) < 1000
        await press(pilot, "G")
        await until(pilot, '"item 4999"')


async def test_a_record_that_is_slow_to_decode_never_shows_under_the_next_ones_title():
    async with detail(gzip.compress(b"slow " * 100_000)) as (pilot, pane):
        await until(pilot, "slow slow")
        everything = parse("", now_ms=0)
        pane.show(Record(0, gzip.compress(b"stale " * 100_000)), "Record 2", Decoding(), everything)
        pane.show(Record(0, b"quick"), "Record 3", Decoding(), everything)
        await until(pilot, lambda: not pilot.app.workers)
        assert lines(pilot) == ["quick"]


async def test_a_short_pane_counts_the_headers_and_starts_with_why_a_letter_is_dead():
    headers = {f"h{number}": "x" for number in range(6)} | {"k2kit-dlq-error": "no such order"}
    async with detail(ORDER, headers, size=(60, 8)) as (pilot, _):
        await until(pilot, "· 7 headers")
        await until(pilot, lambda: lines(pilot)[:2] == ["k2kit-dlq-error no such order", "h0 x"])


async def test_a_decoded_field_is_shown_whole_even_if_it_is_too_large_for_the_list():
    content = json.dumps({"body": b64encode(gzip.compress(b"word " * 50_000)).decode()}).encode()
    async with detail(content, decoding=Decoding(unwrap=(("body",),))) as (pilot, _):
        await until(pilot, 'body  "word word')
        assert "✗" not in screen_text(pilot.app)


@pytest.mark.parametrize("before", [40, 3000])
async def test_it_scrolls_to_the_match_and_back_when_the_filter_changes(before):
    async with detail(fields_then_cause(before), filter_text="cause~disk") as (pilot, pane):
        await until(pilot, lambda: 'cause "disk full"' in lines(pilot))
        await until(pilot, lambda: highlighted(pilot) == ["disk"])
        pilot.app.set_focus(None)
        await pilot.pause()
        pane.show(pane.record, "Record 1", Decoding(), parse("k1=1", now_ms=0))
        await until(pilot, lambda: lines(pilot)[:1] == ["k0 0"])


async def test_several_events_in_one_record_are_shown_as_events():
    async with detail(gzip.compress(b'{"o":"ok"}\n{"o":"exception"}\n')) as (pilot, _):
        await until(pilot, lambda: lines(pilot) == ["▾ 0 {1}", 'o "ok"', "▾ 1 {1}", 'o "exception"'])
        await until(pilot, "JSON · 2 events · gzip")
        await press(pilot, "G", "=")
        assert [each.term for each in sent(pilot, DetailPane.TermChosen)] == [".[].o=exception"]


def fields_then_cause(before):
    return json.dumps({**{f"k{n}": n for n in range(before)}, "cause": "disk full", "end": 1}).encode()


@pytest.mark.parametrize(
    ("before", "steps"), [(2, "show open"), (60, "unfiltered open show"), (60, "show resize open")]
)
async def test_the_cursor_starts_on_the_match_whatever_comes_first(before, steps, monkeypatch):
    monkeypatch.setattr(views, "_SLICE_S", -1)  # a machine so busy that no search ends by itself
    monkeypatch.setattr(views.RowsView, "_resume", lambda _: None)
    pane, record = DetailPane(), Record(0, fields_then_cause(before))
    async with show(pane) as pilot:
        pilot.app.set_focus(None)
        await until(pilot, lambda: not pane.query_one("#content").has_focus)
        for step in steps.split():
            if step == "open":
                pane.focus_content()
                await until(pilot, lambda: pane.query_one("#content").has_focus)
            elif step == "resize":
                await pilot.resize_terminal(50, 24)
            else:
                pane.show(record, "Record 1", Decoding(), parse("disk" * (step == "show"), now_ms=0))
        assert pane.subject.text == "disk full"


async def test_a_long_layout_goes_on_when_the_machine_is_too_busy_for_a_short_timer(monkeypatch):
    pauses = count(0, 0.002)
    monkeypatch.setattr("textual._time.get_time", lambda: time.monotonic() + next(pauses))
    monkeypatch.setattr(views, "_SLICE_S", 0.0005)
    async with detail(fields_then_cause(3000), filter_text="disk") as (pilot, _):
        await until(pilot, "disk full")


async def test_a_cursor_that_the_user_moved_stays_through_a_new_filter_and_a_new_width():
    async with detail(fields_then_cause(2), filter_text="disk") as (pilot, pane):
        await until(pilot, lambda: pane.subject and pane.subject.text == "disk full")
        await press(pilot, "j")
        pane.show(pane.record, "Record 1", Decoding(), parse("k1=1", now_ms=0))
        await pilot.resize_terminal(50, 20)
        await until(pilot, ".end ─")
