import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.segment import Segment

from k2tui.filters import parse
from k2tui.model import Decoding, Record
from k2tui.printable import printable
from k2tui.tui.app import BaseApp
from k2tui.tui.themes import palette
from k2tui.tui.widgets.painting import content_cell, value_cell


@pytest.fixture(scope="module")
def colours():
    return palette(BaseApp())


def cell(colours, content, width, filter_text=""):
    segments = content_cell(Record(0, content), Decoding(), parse(filter_text, now_ms=0), width, colours)
    assert Segment.get_line_length(segments) == width
    return segments


def text_of(segments, style=None):
    return "".join(segment.text for segment in segments if style in (None, segment.style)).rstrip()


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        (b'{"a":NaN}', '✗ {"a":NaN}'),
        (gzip.compress(b"[1]", mtime=0), "‹gzip› [1]"),
        (gzip.compress(b"hello", mtime=0)[:-4], "✗ damaged hello"),
        (b"\0007", "‹binary› 00 37"),
        (b"", "‹empty›"),
        (b"x" * 900_000, "x" * 19 + "…"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_it_says_what_the_content_is(colours, content, shown):
    assert text_of(cell(colours, content, 20)) == shown


def test_a_match_past_the_edge_is_brought_into_view(colours):
    segments = cell(colours, b'{"note":"' + b"x" * 200 + b' stock gone"}', 24, "stock")
    assert text_of(segments).startswith("…xx")
    assert text_of(segments, colours.match) == "stock"


def test_no_character_is_split_by_the_edge_or_by_a_highlight(colours):
    for width in range(1, 30):
        segments = cell(colours, '{"s":"注文確認 👩‍🚒 12µs"}'.encode(), width, "👩")
        assert text_of(segments, colours.match) in ("", "👩‍🚒")
        assert ("👩" in text_of(segments)) == ("🚒" in text_of(segments))


@given(st.binary() | st.text().map(str.encode), st.integers(1, 40))
def test_any_content_fills_the_cell_exactly_and_safely(colours, content, width):
    shown = text_of(cell(colours, content, width, "/./"))
    assert printable(shown) == shown


def test_a_value_is_highlighted_and_safe(colours):
    segments = value_cell("a\x1b[red]b", 12, parse("red", now_ms=0), colours, colours.accent)
    assert (text_of(segments), text_of(segments, colours.match)) == (r"a\x1b[red]b", "red")


@pytest.mark.parametrize(
    ("line", "stored_ms", "filter_text", "shown"),
    [
        ("2026-10-11T10:00:00.123Z WARN the disk is full", 1, "", "… WARN the disk is full"),
        ("[2026-10-11 10:00:00,123] WARN the disk is full", 1, "disk", "… WARN the disk is full"),
        ("2026-10-11T10:00:00Z WARN", 1, "", "2026-10-11T10:00:00Z WARN"),
        ("2026-10-11T10:00:00Z WARN the disk is full", 1, "2026", "2026-10-11T10:00:00Z WARN the…"),
        ("2026-10-11T10:00:00Z WARN the disk is full", 0, "", "2026-10-11T10:00:00Z WARN the…"),
    ],
)
def test_a_log_line_gives_up_its_timestamp_only_for_room(colours, line, stored_ms, filter_text, shown):
    record, wanted = Record(stored_ms, line.encode()), parse(filter_text, now_ms=0)
    assert text_of(content_cell(record, Decoding(), wanted, 30, colours)) == shown
