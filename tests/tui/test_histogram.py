from datetime import timedelta, timezone

import pytest

from k2tui.model import Window
from k2tui.query import Bar, Histogram
from k2tui.tui.widgets.histogram import HistogramView
from tests.support.captures import START_MS
from tests.tui.harness import screen_text, show, until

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
