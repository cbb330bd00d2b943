"""An answer's cells as text, for the printer, the screen and exports."""

from collections.abc import Callable
from typing import Any

from k2tui.printable import aligned_table
from k2tui.questions.answer import Answer, CellKind
from k2tui.units import format_share, iso, sparkline

_HISTORY_CELLS = 16


def cell_text(
    kind: CellKind, value: Any, *, time: Callable[[int], str] = iso, history_cells: int = _HISTORY_CELLS
) -> str:
    if value is None:
        return ""
    if kind is CellKind.SHARE:
        return format_share(value)
    if kind is CellKind.RATIO:
        return _ratio_text(value)
    if kind is CellKind.TIME:
        return time(value)
    if kind is CellKind.HISTORY:
        return sparkline(value, history_cells)
    return str(value)


def text_rows(answer: Answer) -> list[list[str]]:
    """Returns the titles, and then each row's cells. A title is one word, for the sake of scripts."""
    rows = [[column.title.replace(" ", "_") for column in answer.columns]]
    for row in answer.table:
        if row.data is not None:
            pairs = zip(answer.columns, row.cells, strict=True)
            rows.append([cell_text(column.kind, value) for column, value in pairs])
    return rows


def answer_text(answer: Answer) -> str:
    """Returns the answer as a table, or as a bare value if it is only one. With no row, it is empty."""
    titles, *rows = text_rows(answer)
    if not rows:
        return ""
    if len(rows) == 1 and len(titles) == 1:
        return aligned_table(rows)
    return aligned_table([titles, *rows])


def _ratio_text(ratio: float) -> str:
    if ratio == 0:
        return "0×"
    if ratio < 0.05:
        return "<0.1×"
    if ratio < 9.95:
        return f"{ratio:.1f}×"
    if ratio < 999.5:
        return f"{ratio:.0f}×"
    return ">999×"
