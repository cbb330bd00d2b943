"""A number's distribution: a table of its figures, over a plot of its shape."""

from collections.abc import Mapping
from decimal import Decimal

from textual.content import Content
from textual.widget import Widget

from k2tui.query.distribution import Distribution, format_number, summary_table
from k2tui.tui.text import MUTED, safe
from k2tui.tui.widgets.painting import bar_cell

_LABEL_CELLS = 9
_TICKS = 5


class DistributionView(Widget):
    """Shows the distribution of the matches, if there is a filter, and then that of all records."""

    DEFAULT_CSS = "DistributionView { display: none; height: auto; margin: 0 1 1 1; text-wrap: nowrap; }"

    def __init__(self) -> None:
        super().__init__()
        self._distributions: Mapping[str, Distribution] = {}

    def show(self, distributions: Mapping[str, Distribution]) -> None:
        self._distributions = distributions
        self.display = bool(distributions)
        self.refresh()

    def get_content_height(self, *_: object) -> int:
        return len(self._distributions) + 5

    def render(self) -> Content:
        if not self._distributions:
            return Content()
        return Content("\n").join([*self._table(), Content(), *self._plot()])

    def _table(self) -> list[Content]:
        summaries = {name: numbers.summary() for name, numbers in self._distributions.items()}
        for cells in (27, 14, 10, 7, 0):  # long figures are shortened until they all fit
            rows = [[row[0], *row[2:]] for row in summary_table(summaries, cells)]
            widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)][1:]
            if _LABEL_CELLS - 2 + sum(widths) <= self.size.width:
                break
        lines = []
        for place, (name, *figures) in enumerate(rows):
            if place == 0:  # the headings
                name = ""
            label = safe(name.ljust(_LABEL_CELLS - 2), MUTED)
            style = "bold" if place == 1 else MUTED
            text = "".join(map(str.rjust, figures, widths))
            lines.append(label + safe(text, style))
        return lines

    def _plot(self) -> list[Content]:
        cells = max(self.size.width - _LABEL_CELLS, _TICKS)
        edges, is_logarithmic = self._distributions["all"].edges(cells)
        levels = 2 // len(self._distributions)
        lines = []
        for name, numbers in self._distributions.items():
            counts = numbers.counts_between(edges)
            tallest = max(counts) or 1
            colour = "$text-primary" if name == "matches" else "$text-secondary"
            for level in reversed(range(levels)):
                bars = "".join(bar_cell(count / tallest, level, levels) for count in counts)
                label = name if level == 0 else ""
                lines.append(safe(label.ljust(_LABEL_CELLS), MUTED) + safe(bars, colour))

        axis = "log axis" if is_logarithmic else ""
        axis = axis.ljust(_LABEL_CELLS)
        label_cells = 0 if edges[-1] > 1.1 * edges[0] else 17  # close edges need all their digits
        for tick in range(_TICKS):
            cell = cells * tick // (_TICKS - 1)
            text = format_number(Decimal(edges[cell]), label_cells)
            start = _LABEL_CELLS + min(max(cell - len(text) // 2, 0), cells - len(text))
            if not tick or start > len(axis):
                axis = axis.ljust(start) + text
        return [*lines, safe(axis, MUTED)]
