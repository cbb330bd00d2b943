"""Paints safe text, such as a record's content in the list, as a line of an exact width."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from math import ceil
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size, split_graphemes
from rich.segment import Segment
from rich.style import Style

from k2tui.capture import NO_TIME
from k2tui.decoding import Decoded, Kind, Role, glance, preview, tokens
from k2tui.filters import Filter, highlights
from k2tui.model import Decoding, Record
from k2tui.printable import printable
from k2tui.tui.themes import Palette

_MAY_JOIN = re.compile("[^ -\xac\xae-\u02ff…‹›│▸▾]")  # all but Latin letters and our own one-cell signs
_LOOK_AHEAD_CELLS = 100  # a narrow column still looks this far for a match to show
_BEFORE_MATCH = 12
_STAMP = re.compile(
    r"(\[)?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d([.,]\d{1,9})?(Z|[+-]\d\d:?\d\d)?(?(1)\])(?= )"
)
_LONGEST_STAMP = len("[2026-10-11T10:00:00.123456789+02:00]")


class Phrase(NamedTuple):
    """Printable text, and the role of each of its characters."""

    text: str
    roles: list[Role]

    @classmethod
    def of(cls, text: str, role: Role = Role.PLAIN) -> "Phrase":
        return cls(text, [role] * len(text))

    @classmethod
    def of_json(cls, text: str) -> "Phrase":
        phrase = cls.of(text, Role.MUTED)
        for start, end, role in tokens(text):
            phrase.roles[start:end] = [role] * (end - start)
        return phrase

    @classmethod
    def joined(cls, *phrases: "Phrase") -> "Phrase":
        roles: list[Role] = []
        for phrase in phrases:
            roles += phrase.roles
        return cls("".join(phrase.text for phrase in phrases), roles)

    def part(self, start: int, end: int | None = None) -> "Phrase":
        return Phrase(self.text[start:end], self.roles[start:end])

    def highlighted(self, spans: Iterable[tuple[int, int]]) -> "Phrase":
        roles = self.roles.copy()
        for start, end in spans:
            roles[start:end] = [Role.MATCH] * len(roles[start:end])
        return Phrase(self.text, roles)

    def matched(self, filter: Filter) -> "Phrase":
        if filter.is_empty:
            return self
        return self.highlighted(highlights(filter, self.text))


@cache
def role_styles(palette: Palette) -> dict[Role, Style]:
    return {
        Role.PLAIN: palette.text,
        Role.KEY: palette.secondary,
        Role.STRING: palette.success,
        Role.NUMBER: palette.primary,
        Role.KEYWORD: palette.accent,
        Role.MUTED: palette.muted,
        Role.GUIDE: palette.faint,
        Role.NOTE: palette.muted + Style(italic=True),
        Role.FAULT: palette.error + Style(bold=True),
        Role.MATCH: palette.match,
    }


def paint(phrase: Phrase, width: int, styles: dict[Role, Style]) -> list[Segment]:
    """Returns the phrase in exactly `width` cells. Neither the cut nor a colour splits a character."""
    if width <= 0:
        return []
    text, roles = phrase
    is_simple = not _MAY_JOIN.search(text)  # Rich takes five times as long to measure and cut
    if is_simple:
        spare = width - len(text)
    else:
        spare = width - cell_len(text)
    if spare < 0:
        if is_simple:
            text = text[: width - 1] + "…"
        else:
            text = set_cell_size(text, width - 1) + "…"
        roles = [*roles[: len(text) - 1], Role.MUTED]
    if not is_simple:
        roles = _by_whole_character(text, roles)
    segments = []
    start = 0
    for role, run in groupby(roles):
        end = start + len(list(run))
        segments.append(Segment(text[start:end], styles[role]))
        start = end
    if not is_simple:
        return Segment.adjust_line_length(segments, width, styles[Role.PLAIN])
    if spare > 0:
        segments.append(Segment(" " * spare, styles[Role.PLAIN]))
    return segments


def _by_whole_character(text: str, roles: list[Role]) -> list[Role]:
    """Returns `roles` with one role for all the code points of each grapheme."""
    whole: list[Role] = []
    for start, end, _ in split_graphemes(text)[0]:
        role = Role.MATCH if Role.MATCH in roles[start:end] else roles[start]
        whole += [role] * (end - start)
    return whole


def content_cell(
    record: Record,
    decoding: Decoding,
    filter: Filter,
    width: int,
    palette: Palette,
    *,
    scrolls_text: bool = True,
) -> list[Segment]:
    """Returns a record's content in exactly `width` cells, scrolled to a match that lies past the edge.

    A line of text that is too long starts after its own timestamp, as the list has a column for the time.
    """
    decoded = glance(record.content, record.headers, decoding)
    if decoded.kind is Kind.EMPTY:  # with no content to show, show the headers
        pairs = " ".join(map("=".join, record.headers.items()))
        return paint(
            Phrase.joined(_tag(decoded), _value(pairs, width, filter, Role.MUTED)),
            width,
            role_styles(palette),
        )
    is_text = decoded.kind is Kind.TEXT
    reach = width
    if is_text:
        reach += _LONGEST_STAMP
    if not filter.is_empty:
        reach = max(reach, _LOOK_AHEAD_CELLS)
    text = preview(decoded, reach)
    matches = []
    if not filter.is_empty and decoded.kind is not Kind.BINARY:
        matches = highlights(filter, text)
    tag = _tag(decoded)
    room = width - len(tag.text)
    start = 0
    if is_text and record.timestamp_ms != NO_TIME and len(text) > room and (stamp := _STAMP.match(text)):
        start = stamp.end()
    if scrolls_text or not is_text:
        start = _start_of_view(text, matches, room, start)
    characters_per_cell = 1 if text.isascii() else 4
    shown = text[: start + (room + 1) * characters_per_cell]
    phrase = _coloured(shown, decoded.kind).highlighted(matches)
    if start:
        phrase = Phrase.joined(Phrase.of("…", Role.MUTED), phrase.part(start))
    return paint(Phrase.joined(tag, phrase), width, role_styles(palette))


def value_cell(text: str, width: int, filter: Filter, palette: Palette, style: Style) -> list[Segment]:
    """Returns a header's or a field's value in exactly `width` cells, with its matches highlighted."""
    return paint(_value(text, width, filter, Role.PLAIN), width, role_styles(palette) | {Role.PLAIN: style})


def _value(text: str, width: int, filter: Filter, role: Role) -> Phrase:
    return Phrase.of(printable(text[: 8 * width + 8]), role).matched(filter)


def _tag(decoded: Decoded) -> Phrase:
    """Says what the content is, where that cannot be seen from the content."""
    if decoded.damaged:
        return Phrase.of("✗ damaged ", Role.FAULT)
    if decoded.kind is Kind.BAD_JSON:
        return Phrase.of("✗ ", Role.FAULT)
    if decoded.kind in (Kind.BINARY, Kind.EMPTY):
        words = [*decoded.steps, decoded.kind]
    else:
        words = []
        if decoded.compressed:
            words.append(decoded.steps[0])
        if decoded.events:
            words.append(f"{decoded.events:,} events")
    if not words:
        return Phrase.of("")
    return Phrase.of(f"‹{' '.join(words)}› ", Role.NOTE)


def _start_of_view(text: str, matches: list[tuple[int, int]], room: int, usual: int) -> int:
    """Returns `usual`, unless the first match would then be out of view."""
    if not matches:
        return usual
    start, end = min(matches)
    ellipsis_cells = 1 if usual else 0
    if start >= usual and cell_len(text[usual:end]) + ellipsis_cells < room:
        return usual
    if cell_len(text[:end]) < room:
        return 0
    spare = room - 2 - cell_len(text[start:end])
    view = max(start - max(spare // 2, min(spare, _BEFORE_MATCH), 0), 0)
    while view < start and (cell_len(text[view:start]) > spare or not cell_len(text[view])):
        view += 1
    return view


def _coloured(text: str, kind: Kind) -> Phrase:
    if kind in (Kind.JSON, Kind.BAD_JSON):
        return Phrase.of_json(text)
    if kind is Kind.BINARY:
        return Phrase.of(text, Role.MUTED)
    return Phrase.of(text)


def bar_cell(height: float, level: int = 0, levels: int = 1) -> str:
    """Returns one line, counted from the bottom, of an upright bar whose `height` is from 0 to 1."""
    eighths = ceil(height * 8 * levels) - 8 * level
    return " ▁▂▃▄▅▆▇█"[min(max(eighths, 0), 8)]
