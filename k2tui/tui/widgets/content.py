"""The one-line cells of the records list: a record's content, or a value from it."""

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from k2tui.decoding import Decoded, Kind, Role, glance, preview
from k2tui.filters import Filter, highlights
from k2tui.model import Decoding, Record
from k2tui.printable import printable
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.painting import Phrase, paint, role_styles

_LOOK_AHEAD_CELLS = 100  # a narrow column still looks this far for a match to show
_BEFORE_MATCH = 12


def content_cell(
    record: Record, decoding: Decoding, filter: Filter, width: int, palette: Palette
) -> list[Segment]:
    """Exactly `width` cells. A match that lies past the edge is brought into view."""
    decoded = glance(record.content, record.headers, decoding)
    if decoded.kind is Kind.EMPTY:  # its headers are all that tells it from the next
        pairs = " ".join(map("=".join, record.headers.items()))
        return paint(
            Phrase.joined(_tag(decoded), _value(pairs, width, filter, Role.MUTED)),
            width,
            role_styles(palette),
        )
    text = preview(decoded, width if filter.is_empty else max(width, _LOOK_AHEAD_CELLS))
    matches = [] if filter.is_empty or decoded.kind is Kind.BINARY else highlights(filter, text)
    tag = _tag(decoded)
    room = width - len(tag.text)
    start = _start_of_view(text, matches, room)
    shown = text[: start + (room + 1) * (1 if text.isascii() else 4)]
    phrase = _coloured(shown, decoded.kind).marked(matches)
    if start:
        phrase = Phrase.joined(Phrase.of("…", Role.MUTED), phrase.part(start))
    return paint(Phrase.joined(tag, phrase), width, role_styles(palette))


def marked(text: str, width: int, filter: Filter, palette: Palette, style: Style) -> list[Segment]:
    """A header's or a field's value in exactly `width` cells."""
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
        words = [decoded.steps[0]] if decoded.compressed else []
    return Phrase.of(f"‹{' '.join(words)}› " if words else "", Role.NOTE)


def _start_of_view(text: str, matches: list[tuple[int, int]], room: int) -> int:
    if not matches:
        return 0
    start, end = min(matches)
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
    return Phrase.of(text, Role.MUTED if kind is Kind.BINARY else Role.PLAIN)
