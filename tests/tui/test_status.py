"""The words of the status lines."""

from datetime import UTC, timedelta, timezone

import pytest

from k2tui.capture import Capture
from k2tui.errors import Unreachable
from k2tui.model import Gap, Window
from k2tui.reading import Phase, Progress
from k2tui.tui import status
from k2tui.tui.text import safe
from k2tui.tui.widgets.status_line import KeysLine
from tests.tui.harness import screen_text, show, until

NOW = 1_791_720_000_000  # 2026-10-11T12:00:00Z
HOUR, DAY = 3_600_000, 86_400_000


def words(parts):
    return " · ".join(part.plain for part in parts)


@pytest.mark.parametrize(
    ("progress", "expected"),
    [
        (Progress(Phase.LIVE, rate=412, newest_ms=NOW - 800), "● live · 412/s · newest 0.8s ago"),
        (Progress(Phase.LIVE, rate=2, newest_ms=NOW + 5000), "● live · 2.0/s · newest 0.0s ago"),
        (Progress(Phase.LIVE), "○ quiet · no record yet"),
        (Progress(Phase.LIVE, newest_ms=NOW - 180_000), "○ quiet · newest 3m ago"),
        (
            Progress(Phase.LIVE, behind=True, rate=9000, newest_ms=NOW - 40_000),
            "▲ behind · 9,000/s · newest 40s ago",
        ),
        (Progress(Phase.LIVE, Unreachable("cut"), newest_ms=NOW - 800), "↻ reconnecting · newest 0.8s ago"),
        (Progress(Phase.STOPPED), "■ stopped"),
        (Progress(Phase.REPLAYING, unread=30_000), "… waiting · K2 is silent, with up to 30,000 unread"),
    ],
)
def test_each_state_has_its_own_words(progress, expected):
    assert words(status.state(progress, NOW)) == expected


@pytest.mark.parametrize(
    ("window", "zone", "expected"),
    [
        (None, UTC, "nothing yet"),
        (Window(), UTC, "the start – now"),
        (Window(NOW - 2 * HOUR), UTC, "10:00:00 UTC – now"),
        (Window(NOW - 2 * HOUR, NOW - HOUR), timezone(timedelta(hours=2)), "12:00:00 – 13:00:00 +02:00"),
        (Window(NOW - 2 * DAY, NOW - 2 * DAY + HOUR), UTC, "Oct 9 12:00 – 13:00 UTC"),
        (Window(NOW - 7 * DAY, NOW), UTC, "Oct 4 12:00 – Oct 11 12:00 UTC"),
        (Window(NOW - 400 * DAY), UTC, "2025-09-06 12:00 UTC – now"),
        (Window(0, 1), UTC, "1970-01-01 00:00 – 00:00 UTC"),
        (Window(-(2**62), 2**62), UTC, f"{-(2**62)}ms – {2**62}ms UTC"),
    ],
)
def test_the_time_covered_has_dates_only_where_it_needs_them(tmp_path, window, zone, expected):
    parts = status.coverage(Progress(covered=window), [Capture(tmp_path, 1000)], zone, NOW)
    assert words(parts) == f"Covers {expected}"


def test_gaps_come_with_the_time_covered_and_then_the_price_and_what_was_skipped(tmp_path):
    capture = Capture(tmp_path, 1000)
    capture.mark(Gap("a lease expired"))
    progress = Progress(covered=Window(NOW), bytes=361_000_000, billed_bytes=2 * 10**9, skipped_batches=1204)
    assert [part.plain for part in status.coverage(progress, [capture], UTC, NOW)] == [
        "Covers 12:00:00 UTC – now · 1 gap",
        "361 MB read (about $0.08)",
        "1,204 older batches skipped",
    ]


def test_a_price_of_ten_cents_joins_the_part_that_is_never_left_out(tmp_path):
    progress = Progress(covered=Window(NOW), bytes=361_000_000, billed_bytes=5 * 10**9)
    parts = status.coverage(progress, [Capture(tmp_path, 1000)], UTC, NOW)
    assert [part.plain for part in parts] == ["Covers 12:00:00 UTC – now · about $0.20", "361 MB read"]


def test_a_replay_says_how_far_it_is_and_how_long_it_has_left():
    progress = Progress(
        Phase.REPLAYING, records=5000, bytes=900, reached_ms=NOW - HOUR, fraction=0.5, seconds_left=12
    )
    assert words(status.advance(progress, UTC, NOW)).endswith(
        "─ 50% · 12s left · at 11:00:00 · 900 B read (under $0.01) · 5,000 records"
    )


@pytest.mark.parametrize(
    ("width", "expected"),
    [(40, "first · second        one  two  help"), (28, "first     one  two  help"), (12, "fi… help")],
)
async def test_a_short_line_leaves_out_what_matters_least(width, expected):
    line = KeysLine(id="line")
    line.show([safe("first"), safe("second")], [safe("help"), safe("one"), safe("two")])
    async with show(line, size=(width - 2, 1)) as pilot:
        await until(pilot, lambda: screen_text(pilot.app).strip() == expected)


def test_a_skip_shows_how_far_it_has_come_the_time_left_and_the_price():
    progress = Progress(
        Phase.SKIPPING, fraction=0.5, seconds_left=9, billed_bytes=5 * 10**9, skipped_batches=9
    )
    assert words(status.advance(progress, UTC, NOW)).endswith(
        "50% · 9s left · about $0.20 · 9 older batches skipped"
    )
