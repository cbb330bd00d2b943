"""Turns safe text, with a role for each part of it, into a line of segments of an exact width."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size, split_graphemes
from rich.segment import Segment
from rich.style import Style

from k2tui.decoding import Role, tokens
from k2tui.filters import Filter, highlights
from k2tui.tui.themes import Palette

_MAY_JOIN = re.compile("[^ -\xac\xae-\u02ff…‹›│▸▾]")  # all but Latin letters and our own one-cell signs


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

    def marked(self, spans: Iterable[tuple[int, int]], role: Role = Role.MATCH) -> "Phrase":
        roles = self.roles.copy()
        for start, end in spans:
            roles[start:end] = [role] * len(roles[start:end])
        return Phrase(self.text, roles)

    def matched(self, filter: Filter) -> "Phrase":
        return self if filter.is_empty else self.marked(highlights(filter, self.text))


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
    """Exactly `width` cells, padded or cut short. Neither the cut nor a colour splits a character."""
    if width <= 0:
        return []
    text, roles = phrase
    is_simple = not _MAY_JOIN.search(text)  # Rich takes five times as long to measure and cut
    spare = width - (len(text) if is_simple else cell_len(text))
    if spare < 0:
        text = (text[: width - 1] if is_simple else set_cell_size(text, width - 1)) + "…"
        roles = [*roles[: len(text) - 1], Role.MUTED]
    if not is_simple:
        roles = _by_whole_character(text, roles)
    segments, start = [], 0
    for role, run in groupby(roles):
        end = start + len(list(run))
        segments.append(Segment(text[start:end], styles[role]))
        start = end
    if not is_simple:
        return Segment.adjust_line_length(segments, width, styles[Role.PLAIN])
    return [*segments, Segment(" " * spare, styles[Role.PLAIN])] if spare > 0 else segments


def _by_whole_character(text: str, roles: list[Role]) -> list[Role]:
    whole: list[Role] = []
    for start, end, _ in split_graphemes(text)[0]:
        whole += [Role.MATCH if Role.MATCH in roles[start:end] else roles[start]] * (end - start)
    return whole
