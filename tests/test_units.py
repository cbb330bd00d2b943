from datetime import timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui import units
from k2tui.errors import UsageError
from k2tui.model import Window

TEN_UTC = 1_791_712_800_000  # 2026-10-11T10:00:00Z
HOUR = 3_600_000


@pytest.mark.parametrize(
    ("text", "ms"),
    [("90s", 90_000), ("1.5h", 5_400_000), (" 1h30m\n", 5_400_000), ("1m5ms", 60_005), ("1.001s", 1001)],
)
def test_durations(text, ms):
    assert units.parse_duration(text) == ms


@pytest.mark.parametrize(
    ("text", "ms"), [("15min", 900_000), ("1h 30m", 5_400_000), ("PT2S", 2000), ("1w", 168 * HOUR)]
)
def test_options_and_filters_read_the_same_durations(text, ms):
    assert units.parse_time(text, TEN_UTC) == TEN_UTC - ms
    assert units.duration_ns(text) == ms * 10**6


@pytest.mark.parametrize("text", ["1791712800 s", "1791712800000000us", "1791712800000000000ns"])
def test_an_epoch_with_a_unit_is_not_taken_for_a_duration(text):
    with pytest.raises(UsageError, match="56 years ago"):
        units.parse_time(text, TEN_UTC)


@pytest.mark.parametrize("text", ["", "5", "h", "-1h", "2M", "1e3s", "٣h", "1h30", "999999999999w"])
def test_what_is_not_a_duration_is_quoted(text):
    with pytest.raises(UsageError, match=f"^{text!r} is"):
        units.parse_duration(text)


@pytest.mark.parametrize(
    ("text", "after_ten"),
    [
        ("2h", -2 * HOUR),
        ("1w", -168 * HOUR),
        ("2026-10-11", -10 * HOUR),
        (" 2026-10-11t10:00z\r\n", 0),
        ("2026-10-11 12:00:00+02:00", 0),
        ("2026-10-11 04:30:00 -0530", 0),
        ("20261011T100000Z", 0),
        ("2026-10-11T10:00:00,25Z", 250),
        ("1791712800", 0),
        ("1791712800.25", 250),
        ("1791712800250", 250),
        ("9:00", -HOUR),
        ("11:00", -23 * HOUR),
        ("2026-10-11T10:00:00.000100000Z", 1),
    ],
)
def test_times(text, after_ten):
    assert units.parse_time(text, TEN_UTC) == TEN_UTC + after_ten


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *[(text, "bare number") for text in ("30", "179171280", "20261011", "1.5")],
        *[(text, "no zone") for text in ("2026-10-11T10:00", "2026-10-11 10:00:00.5")],
        *[
            (text, "not a time")
            for text in ("", "yesterday", "10/11/2026", "2026-02-30", "2026-10-11T25:00Z")
        ],
        *[(text, "not a time") for text in ("2026-10-10:00Z", "2026-10-11T10.5Z", "2026-10-11T10:00+02:99")],
    ],
)
def test_a_time_is_never_guessed(text, cause):
    with pytest.raises(UsageError, match=cause):
        units.parse_time(text, TEN_UTC)


@given(st.integers(-(10**13), 10**14), st.integers(-1439, 1439))
def test_a_time_copied_from_a_row_is_that_rows_time(ms, offset_minutes):
    assert units.parse_time(units.iso(ms, timezone(timedelta(minutes=offset_minutes))), 0) == ms


@given(st.sampled_from(["2026-10-11T10:00:00.123+02:00", "1h30m"]), st.integers(0, 29), st.text(max_size=2))
def test_a_mistyped_time_is_a_usable_instant_or_a_usage_error(text, place, slip):
    try:
        instant = units.parse_time(text[:place] + slip + text[place + 1 :], TEN_UTC)
    except UsageError:
        return
    assert units.iso(instant).endswith("Z")


@pytest.mark.parametrize(
    ("since", "until", "held_hours", "hours"),
    [
        ("09:00", "11:00", None, (-1, 1)),
        ("23:00", "01:00", None, (-11, -9)),
        ("09:00", "08:00", None, (-1, -2)),  # the wrong way round, for the caller to refuse
        ("09:00", "11:00", (-200, -168), (-169, -167)),
        ("08:00", None, (-169, -168), (-170, None)),
        (None, "11:00", (-169, -168), (None, -167)),
        ("2h", None, (-169, -168), (-2, None)),
    ],
)
def test_times_of_day_land_on_the_day_that_was_meant(since, until, held_hours, hours):
    def window(offsets):
        return Window(*(None if each is None else TEN_UTC + each * HOUR for each in offsets))

    assert units.parse_window(since, until, TEN_UTC, file_span=held_hours and window(held_hours)) == window(
        hours
    )


def test_times_are_shown_to_the_millisecond_with_their_zone():
    assert units.iso(TEN_UTC) == "2026-10-11T10:00:00.000Z"
    assert units.iso(TEN_UTC + 5, timezone(timedelta(hours=2))) == "2026-10-11T12:00:00.005+02:00"
    assert units.iso(-1) == "1969-12-31T23:59:59.999Z"
    assert units.iso(2**63) == f"{2**63}ms"


@pytest.mark.parametrize(
    ("text", "size"), [("512", 512), ("100k", 100_000), (" 1.5 MB", 1_500_000), ("2GiB", 2**31), ("0b", 0)]
)
def test_sizes(text, size):
    assert units.parse_size(text) == size


@pytest.mark.parametrize("text", ["", "MB", "-1", "1,000", "1iB", "1PB", "1\N{KELVIN SIGN}"])
def test_what_is_not_a_size(text):
    with pytest.raises(UsageError, match="not a size"):
        units.parse_size(text)


def test_sizes_are_shown_in_three_digits_at_most():
    shown = map(units.format_size, [0, 999, 1000, 9949, 9950, 999_499, 999_500, 361e6, 2e12])
    assert list(shown) == [
        "0 B",
        "999 B",
        "1.0 kB",
        "9.9 kB",
        "10 kB",
        "999 kB",
        "1.0 MB",
        "361 MB",
        "2.0 TB",
    ]


def test_durations_are_shown_as_users_type_them():
    shown = map(units.format_duration, [-3, 45, 60, 90, 150, 3600, 5400, 86_400, 129_600, 604_800])
    assert list(shown) == ["0s", "45s", "1m", "90s", "2m", "1h", "90m", "1d", "36h", "7d"]


def test_prices():
    assert [units.format_price(size) for size in (0, 10**10)] == ["under $0.01", "about $0.40"]


def test_plurals():
    counted = [units.plural(1, "batch"), units.plural(0, "batch"), units.plural(1204, "record")]
    assert counted == ["1 batch", "0 batches", "1,204 records"]


@pytest.mark.parametrize(
    ("held_hours", "text", "hours"),
    [
        (15.3, "00:00", 0),
        (2, "23:00", 23),
        (10.2, "10:30", 10.5),
        (23.9, "00:30", 24.5),
        (0.1, "23:30", -0.5),
    ],
)
def test_a_time_of_day_that_a_file_lacks_is_on_its_last_day_or_just_outside_it(held_hours, text, hours):
    midnight = TEN_UTC - 10 * HOUR
    start = midnight + round(held_hours * HOUR)
    held = Window(start, start + 60_000)
    assert units.parse_time(text, TEN_UTC + 200 * HOUR, file_span=held) == midnight + hours * HOUR


def test_a_share_is_never_rounded_to_none_or_all():
    shares = [0, 1 / 5000, 0.034, 0.96, 2499 / 2500, 1]
    assert [*map(units.format_share, shares)] == ["0.0%", "<0.1%", "3.4%", "96.0%", ">99.9%", "100.0%"]
