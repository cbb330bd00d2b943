import json
import re
from contextlib import asynccontextmanager
from datetime import timedelta, timezone

import pytest

from k2tui.model import Record, Window
from k2tui.query import Bar, Histogram
from k2tui.query.chart import ChartSpec, LiveChart
from k2tui.tui.widgets.histogram import HistogramView
from k2tui.units import iso
from tests.support.captures import START_MS
from tests.tui.harness import press, screen_text, show, until
from tests.tui.running import running, settled

MINUTE = 60_000
# All records, matches, and whether the time was read.
COUNTS = [(0, 0, False), (0, 0, True), (1000, 1, True), (900, 80, True), (500, 40, False)]


def chart(counts=COUNTS, start=START_MS):
    bars = (Bar(start + at * MINUTE, start + (at + 1) * MINUTE, *each) for at, each in enumerate(counts))
    return Histogram(tuple(bars), MINUTE, filtered=True)


def minute(at):
    return Window(START_MS + at * MINUTE, START_MS + (at + 1) * MINUTE)


def chosen(pilot):
    return [message.window for message in pilot.app.messages]


async def test_one_line_tells_unread_from_zero_from_a_single_match_and_a_click_narrows():
    view = HistogramView()
    async with show(view) as pilot:
        view.blur()
        view.show(chart([*COUNTS, (0, 0, True, False)]))
        await until(pilot, "12:00 – 12:06 UTC")
        line = screen_text(pilot.app).splitlines()[0]
        assert "".join(dict.fromkeys(line.split()[0])) == "░_▁█▄·"
        await pilot.click(view, (line.index("▁"), 0))
        await until(pilot, lambda: chosen(pilot))
        assert chosen(pilot) == [minute(2)]


@pytest.mark.parametrize(("hours", "caption"), [(19, "12:00 – 07:00 UTC"), (47, "Sep 23–Sep 25 UTC")])
async def test_the_caption_has_dates_once_times_alone_would_mislead(hours, caption):
    view, length = HistogramView(), hours * 60 * MINUTE
    async with show(view) as pilot:
        view.blur()
        await until(pilot, lambda: view.size.height == 1)
        view.show(Histogram((Bar(START_MS, START_MS + length, 1, 1, True),), length))
        await until(pilot, f"█ {caption}")


async def test_the_cursor_starts_on_the_spike_and_enter_narrows_to_its_bar():
    view = HistogramView()
    async with show(view) as pilot:
        view.show(chart())
        await until(pilot, "12:03–12:04 UTC  80 of 900 match")
        for key, words in (("G", "40 of 500 match, partly read"), ("g", "not read"), ("right", "no records")):
            await pilot.press(key)
            await until(pilot, words)
        await pilot.press("enter", "backspace")
        await until(pilot, lambda: len(chosen(pilot)) == 2)
        assert chosen(pilot) == [minute(1), Window()]


async def test_the_cursor_keeps_its_time_as_bars_come_and_the_zone_changes():
    view = HistogramView()
    async with show(view) as pilot:
        view.show(chart())
        await pilot.press("left")
        view.show(chart([(7, 7, True), *COUNTS], START_MS - MINUTE), timezone(timedelta(hours=2)))
        await until(pilot, "14:02–14:03 +02:00  1 of 1,000 match")


async def test_no_bars_a_tiny_window_and_times_beyond_the_calendar_are_harmless():
    view = HistogramView()
    async with show(view, size=(30, 8)) as pilot:
        await until(pilot, "No records to chart yet")
        await pilot.press("left", "enter")
        view.show(chart(start=2**62))
        await pilot.resize_terminal(6, 8)
        await pilot.press("enter")
        await until(pilot, lambda: chosen(pilot))
        assert [window.since_ms for window in chosen(pilot)] == [2**62 + 3 * MINUTE]


def requests():
    """An hour of four paths, of which /b is slow from 12:30 to 12:40."""
    for second in range(3600):
        path = ["/a", "/b", "/a", "[/c]"][second % 4]
        ms = 900 if path == "/b" and 1800 <= second < 2400 else 10 + second % 4
        yield Record(START_MS + second * 1000, json.dumps({"path": path, "ms": ms}).encode())


@asynccontextmanager
async def charting(search):
    """The histogram, kept up to date as the records pane would."""
    view, live = HistogramView(), LiveChart(search, ChartSpec())
    async with show(view) as pilot:
        view.follow(live)
        view.set_interval(0.02, lambda: view.show(search.histogram(view.most_bars)))
        yield pilot, view, live


async def test_a_measure_is_charted_and_split_with_a_legend_and_a_value_is_kept(search_of):
    async with charting(await search_of([*requests()])) as (pilot, _, _):
        await press(pilot, "m", *"max ms", "enter")
        await until(pilot, "12:30–12:32 UTC  max of ms: 900, from 120 numbers")
        await press(pilot, "b", *"path", "enter")
        await until(pilot, "max of ms by path  ")
        await until(pilot, lambda: re.search(r"▸/b +900 ▁+█+▁+\n", screen_text(pilot.app)))
        assert re.search(r" /a +12 ▁+\n", screen_text(pilot.app))
        assert re.search(r" \[/c\] +13 ▁+\n", screen_text(pilot.app))
        await press(pilot, "=", "down", "-", "enter")
        keep, drop, time = pilot.app.messages
        assert (keep.term, drop.term) == ('.path="/b"', '-.path="[/c]"')
        assert time.window == Window(START_MS + 30 * MINUTE, START_MS + 32 * MINUTE)


async def test_each_search_keeps_its_chart_and_leaving_one_ends_its_scans(search_of):
    search, other = await search_of([*requests()]), await search_of([])
    listeners = search.streams[0].capture.listeners
    idle = len(listeners)
    async with charting(search) as (pilot, view, live):
        await press(pilot, "b", *"path", "enter")
        await until(pilot, "count by path, a scale each  ")
        await until(pilot, lambda: re.search(r"▸/a +60 █+\n", screen_text(pilot.app)))
        view.follow(LiveChart(other, ChartSpec()))
        assert len(listeners) == idle
        await until(pilot, lambda: "count by" not in screen_text(pilot.app))
        view.follow(live)
        await until(pilot, "count by path")
        await press(pilot, "b", "enter")
        await until(pilot, lambda: len(listeners) == idle and "count by" not in screen_text(pilot.app))


async def test_on_the_all_tab_a_slow_value_is_found_among_the_others(tmp_path):
    for name, services in (("a.log", "abcde" * 2), ("b.log", "fgfghi")):
        lines = (
            f"time={iso(START_MS + n * 1000)} svc={service} took={'1.5s' if service == 'i' else '250µs'}\n"
            for n, service in enumerate(services * 20)
        )
        (tmp_path / name).write_text("".join(lines), encoding="utf-8")
    async with running(files=(tmp_path / "a.log", tmp_path / "b.log"), size=(80, 24)) as pilot:
        await settled(pilot)
        await press(pilot, "i", "m", *"max took", "enter", "b", *"svc", "enter")
        await until(pilot, lambda: re.search(r"▸\(other\) +1,500 ", screen_text(pilot.app)))
        await press(pilot, "=")
        await until(pilot, lambda: re.search(r"▸i +1,500 ", screen_text(pilot.app)))
