"""What the list shows of a record besides its content, and how the width is shared out."""

from collections.abc import Sequence
from datetime import tzinfo

from msgspec import Struct
from rich.cells import cell_len

from k2tui.capture import Block
from k2tui.decoding import decode, needs_decoding
from k2tui.filters import Field, field_values
from k2tui.model import DEAD_LETTER_PREFIX, Decoding, Record
from k2tui.printable import printable
from k2tui.tui.times import moment, needs_date
from k2tui.units import now_ms

SPACING = 2

_NARROWEST, _READABLE, _READABLE_FIRST, _WIDEST = 8, 14, 26, 48
_QUICK_BYTES = 4000
_CONTENT_SHARE = 0.4
_LEAST_CONTENT = 16
_SOURCE_TIME = Field.header(f"{DEAD_LETTER_PREFIX}source-timestamp-ms")


def heading(field: Field) -> str:
    label = "source time" if field == _SOURCE_TIME else field.label.removeprefix(DEAD_LETTER_PREFIX)
    return printable(label).upper()


def is_quick(fields: Sequence[Field], record: Record, decoding: Decoding) -> bool:
    """Whether `cell_values` can run in the process that draws without holding up the keys."""
    if all(field.path is None for field in fields):
        return True
    if len(record.content) > _QUICK_BYTES:
        return False
    if not needs_decoding(record.content, record.headers, decoding):
        return True
    return decode(record.content, record.headers, decoding, _QUICK_BYTES).complete


def cell_values(
    fields: Sequence[Field], records: Sequence[Record], decoding: Decoding, zone: tzinfo | None
) -> list[list[str]]:
    """For each record, the text of each field."""
    block, rows = Block(records), range(len(records))
    columns = [(field, field_values(field, block, rows, decoding)) for field in fields]
    return [[_written(field, values[row], zone) for field, values in columns] for row in rows]


def _written(field: Field, values: Sequence[str], zone: tzinfo | None) -> str:
    text = ", ".join(value[: 8 * _WIDEST] or '""' for value in values[:_WIDEST])
    if field == _SOURCE_TIME and text.isascii() and text.isdigit():
        return moment(int(text), zone, dated=needs_date(int(text), now_ms()))
    return text


class Layout(Struct, frozen=True):
    time: int
    widths: tuple[int, ...]  # of the first columns: those that fit
    size: int
    content: int


class Widths:
    """Columns only ever widen, so that they hold still while rows scroll by."""

    def __init__(self) -> None:
        self._wanted: dict[Field, int] = {}

    def notice(self, field: Field, value: str) -> None:
        self._wanted[field] = min(max(self._wanted.get(field, 0), cell_len(printable(value))), _WIDEST)

    def share(self, total: int, time: int, fields: Sequence[Field]) -> Layout:
        size = len("999 kB")
        room = total - time - size - 2 * SPACING
        spare = room - max(round(room * _CONTENT_SHARE), _LEAST_CONTENT)
        widths = [min(max(self._wanted.get(each, 0), cell_len(heading(each))), _WIDEST) for each in fields]
        fitting = _fitted(widths, spare)
        return Layout(time, fitting, size, max(room - sum(fitting) - SPACING * len(fitting), 0))


def _fitted(wanted: list[int], room: int) -> tuple[int, ...]:
    """A few columns that can be read beat many that cannot. The first has first claim."""
    widths = [min(width, _READABLE if place else _READABLE_FIRST) for place, width in enumerate(wanted)]
    while len(widths) > 1 and sum(widths) + SPACING * len(widths) > room:
        widths.pop()
    for place in range(len(widths)):
        widths[place] = min(wanted[place], widths[place] + room - sum(widths) - SPACING * len(widths))
    return tuple(widths) if widths and widths[0] >= min(wanted[0], _NARROWEST) else ()
