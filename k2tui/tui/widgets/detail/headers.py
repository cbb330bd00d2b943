"""The view of a record's headers."""

from collections.abc import Container, Iterator

from rich.cells import cell_len

from k2tui.decoding import GLANCE_BYTES, Kind, Role, unwrap_string
from k2tui.errors import UsageError
from k2tui.filters import Filter
from k2tui.model import DEAD_LETTER_PREFIX
from k2tui.printable import printable
from k2tui.tui.text import fit
from k2tui.tui.widgets.detail.lines import Lines, Value
from k2tui.tui.widgets.detail.rows import LineRows
from k2tui.tui.widgets.detail.subject import Header
from k2tui.tui.widgets.detail.view import RowsView
from k2tui.tui.widgets.painting import Phrase

_EMPTY = "‹empty›"
_WIDEST_ALIGNED_NAME = 20  # a longer one squeezes only its own value
_WHY_DEAD = f"{DEAD_LETTER_PREFIX}error"


class HeaderLines(Lines):
    def __init__(self, headers: list[Header], unwrapped: Container[str]) -> None:
        self._headers = headers
        self._values = [_value(header, header.name in unwrapped) for header in headers]
        self._names = [printable(header.name[:256]) or _EMPTY for header in headers]
        widths = map(cell_len, self._names)
        self._name_width = max((width for width in widths if width <= _WIDEST_ALIGNED_NAME), default=0)

    def walk(self, start: int) -> Iterator[int | None]:
        return iter(range(start, len(self._headers)))

    def value(self, line: int) -> Value:
        return self._values[line]

    def indent(self, line: int, width: int) -> int:
        return min(max(self._name_width, cell_len(self._names[line])) + 2, width * 2 // 3)

    def label(self, line: int, width: int, filter: Filter) -> Phrase:
        name = fit(self._names[line], self.indent(line, width) - 2) + "  "
        return Phrase.of(name, Role.KEYWORD if self._headers[line].name else Role.NOTE).matched(filter)


def _value(header: Header, unwrap: bool) -> Value:
    if unwrap and (inner := unwrap_string(header.text, GLANCE_BYTES)):
        text = (
            inner.data.hex(" ") if inner.kind is Kind.BINARY else inner.data.decode(errors="surrogateescape")
        )
        return Value.of(f"‹decoded{'' if inner.complete else ' in part'}› {text}", Role.STRING)
    return Value.of(header.text) if header.text else Value.of(_EMPTY, Role.NOTE)


class HeadersView(RowsView):
    def __init__(self, *, id: str) -> None:
        super().__init__(id=id)
        self._headers: list[Header] = []
        self._unwrapped: set[str] = set()

    @property
    def subject(self) -> Header | None:
        return self._headers[place.line] if self._headers and (place := self.place) else None

    def show_headers(self, headers: dict[str, str]) -> None:
        """In the order sent, except that the reason for a dead letter comes first."""
        self._headers = [Header(name, headers[name]) for name in sorted(headers, key=_WHY_DEAD.__ne__)]
        self.display = bool(headers)
        self.show(LineRows(HeaderLines(self._headers, self._unwrapped)))

    def toggle_unwrap(self, header: Header) -> None:
        """It changes only what is shown here: filters see a header as it was sent."""
        if header.name not in self._unwrapped and not unwrap_string(header.text, limit=1):
            raise UsageError("This header holds neither base64 nor JSON.")
        self._unwrapped ^= {header.name}
        self.show(LineRows(HeaderLines(self._headers, self._unwrapped)), self.place)
