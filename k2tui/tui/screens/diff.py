"""Shows two records side by side, with what differs marked."""

import asyncio
import re
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Static

from k2tui.capture import NO_TIME
from k2tui.decoding import Role
from k2tui.decoding.diff import Diff, Pair, compare
from k2tui.model import Decoding, Record
from k2tui.printable import printable
from k2tui.tui import help_pages
from k2tui.tui.screens.dialog import Dialog
from k2tui.tui.text import MUTED, fit, safe
from k2tui.tui.themes import palette
from k2tui.tui.widgets.painting import Phrase, paint, role_styles
from k2tui.units import iso, plural

_BEFORE_DIFFERENCE = 8


class DiffTable(ScrollView, can_focus=True):
    """Rows of pairs under headings. The first row, with the records' titles, does not scroll."""

    DEFAULT_CSS = "DiffTable { height: 1fr; overflow: hidden auto; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down", "Move down"),
        Binding("k", "scroll_up", "Move up"),
        Binding("g", "scroll_home", "Go to the start"),
        Binding("G", "scroll_end", "Go to the end"),
        Binding("ctrl+d", "page_down", "Move a page down"),
        Binding("ctrl+u", "page_up", "Move a page up"),
    ]

    def __init__(self, titles: tuple[str, str]) -> None:
        super().__init__()
        self._titles = titles
        self._rows: list[Pair | str] = []
        self._name_width = 0

    def show(self, rows: list[Pair | str]) -> None:
        self._rows = rows
        self._name_width = max((len(row.name) for row in rows if isinstance(row, Pair)), default=0)
        self.virtual_size = Size(0, len(rows) + 1)
        self.scroll_home(animate=False)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        colours = palette(self.app)
        width = self.scrollable_content_region.width
        name_width = min(self._name_width, width // 3) + 4
        side_width = (width - name_width - 2) // 2
        index = self.scroll_offset.y + y - 1
        if y == 0:
            left, right = (fit(title, side_width) for title in self._titles)
            segments = [Segment(f"{'':{name_width}}{left}  {right}", colours.primary)]
        elif index >= len(self._rows):
            segments = []
        elif isinstance(row := self._rows[index], str):
            segments = [Segment(f"{row} ", colours.muted), Segment("─" * width, colours.faint)]
        else:
            styles = role_styles(colours)
            name_role = Role.KEY if row.differs else Role.MUTED
            name = Phrase.of(_tail(row.name, name_width - 4) or '""', name_role)
            segments = [Segment(f"{_sign(row)} ", colours.warning), *paint(name, name_width - 2, styles)]
            for side, ink in zip(_sides(row, side_width), (colours.error, colours.success), strict=True):
                side_styles = styles | {Role.MATCH: ink + Style(bold=True, underline=True)}
                segments += [*paint(side, side_width, side_styles), Segment("  ")]
        return Strip(segments).adjust_cell_length(width).apply_style(self.rich_style)


def _sign(pair: Pair) -> str:
    if not pair.differs:
        return " "
    if pair.left is None:
        return "+"
    if pair.right is None:
        return "-"
    return "≠"


def _tail(name: str, width: int) -> str:
    """Cuts the start off a long path, since its last keys tell it from the others."""
    name = printable(name)
    if len(name) <= width:
        return name
    return "…" + name[len(name) - width + 1 :]


def _sides(pair: Pair, width: int) -> list[Phrase]:
    """Both values from a little before where they part, with the stretch that differs marked."""
    left, right = pair.left or "", pair.right or ""
    if pair.left is not None and not pair.differs:
        return [Phrase.of(printable(left[: 4 * width]), Role.MUTED)] * 2
    same = _same_words(left, right)
    same_end = _same_words(left[same:][::-1], right[same:][::-1])
    fits = max(len(left), len(right)) <= width or same < width // 2
    start = 0 if fits else max(same - _BEFORE_DIFFERENCE, 0)
    ellipsis = "…" if start else ""

    def side(value: str | None) -> Phrase:
        if value is None:
            return Phrase.of("‹none›", Role.NOTE)
        end = len(value) - same_end
        return Phrase.joined(
            Phrase.of(ellipsis, Role.MUTED),
            Phrase.of(printable(value[start:same])),
            Phrase.of(printable(value[same:end][: 4 * width]), Role.MATCH),
            Phrase.of(printable(value[end:][:width])),
        )

    return [side(pair.left), side(pair.right)]


def _same_words(left: str, right: str) -> int:
    """Returns the length of the common prefix, without a few letters that begin two different words."""
    same = 0  # a thousand characters at a time, since a value may be a megabyte
    while same + 1000 < len(left) and left[same : same + 1000] == right[same : same + 1000]:
        same += 1000
    while same < min(len(left), len(right)) and left[same] == right[same]:
        same += 1
    word = re.search(r"(?<![^\W\d])[^\W\d]{1,7}\Z", left[max(same - 8, 0) : same])
    goes_on = left[same : same + 1].isalpha() or right[same : same + 1].isalpha()
    if word and goes_on:
        return same - len(word[0])
    return same


class DiffDialog(Dialog[None]):
    DEFAULT_CSS = "DiffDialog #summary { margin-top: 1; } DiffDialog #hints { padding: 0; }"
    HINTS = (("u", "hide or show what is the same"),)
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("u,space", "toggle_same", "Hide or show what is the same"),
    ]

    help_page = help_pages.DIFF

    def __init__(self, left: tuple[str, Record], right: tuple[str, Record], *decodings: Decoding) -> None:
        """`decodings` are one for both records, or one for each."""
        super().__init__("Compare two records", None, classes="-full")
        self._titles = (left[0], right[0])
        self._records = (left[1], right[1])
        self._decodings = decodings
        self._diff: Diff | None = None
        self._hides_same = False

    def compose_body(self) -> ComposeResult:
        yield DiffTable(self._titles)
        yield Static(safe("Comparing…", MUTED), id="summary")

    def on_mount(self) -> None:
        self.run_worker(self._compare())

    def action_toggle_same(self) -> None:
        self._hides_same = not self._hides_same
        self._show()

    async def _compare(self) -> None:
        self._diff = diff = await asyncio.to_thread(compare, *self._records, *self._decodings)
        self._hides_same = len(diff.content) > 100
        counts = [_count(diff.headers, "header"), _count(diff.content, diff.unit)]
        lines = [safe(" · ".join(counts)), *(safe(note, "$text-warning") for note in diff.notes)]
        self.query_one("#summary", Static).update(Content("\n").join(lines))
        self._show()

    def _show(self) -> None:
        if not self._diff:
            return
        rows: list[Pair | str] = [
            Pair("time", *map(_time, self._records)),
            Pair("size", *(f"{len(record.content):,} B" for record in self._records)),
        ]
        for heading, pairs in (("Headers", self._diff.headers), ("Content", self._diff.content)):
            if shown := [pair for pair in pairs if pair.differs or not self._hides_same]:
                rows += [heading, *shown]
        self.query_one(DiffTable).show(rows)


def _time(record: Record) -> str | None:
    if record.timestamp_ms == NO_TIME:
        return None
    return iso(record.timestamp_ms)


def _count(pairs: list[Pair], noun: str) -> str:
    differing = sum(pair.differs for pair in pairs)
    verb = "differs" if differing == 1 else "differ"
    return f"{differing:,} of {plural(len(pairs), noun)} {verb}"
