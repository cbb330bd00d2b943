"""An answer to a question: rows and what they rest on, in a form that any front end can show."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from k2tui.filters import Field

if TYPE_CHECKING:
    from k2tui.query.distribution import Distribution


class CellKind(Enum):
    """What a column's values are, which decides how they are written and aligned. None is a blank."""

    TEXT = auto()  # a str
    COUNT = auto()  # an int
    SHARE = auto()  # a float from 0 to 1
    RATIO = auto()  # a float: how many times as common
    TIME = auto()  # epoch milliseconds
    HISTORY = auto()  # numbers for equal spans of time, drawn as a sparkline


class AnswerColumn(Struct, frozen=True):
    title: str
    kind: CellKind = CellKind.TEXT
    is_optional: bool = False  # a narrow screen leaves it out
    has_bar: bool = False  # a screen with room draws each share as a bar too


class AnswerRow(Struct, frozen=True, kw_only=True):
    key: str  # identifies the row while the answer grows, and is what a search of the rows looks in
    cells: Sequence[Any]  # a value for each column
    data: dict[str, Any] | None  # what `--json` prints; None for a row that only the screen shows
    filter: str | None = None  # selects exactly the records that the row stands for
    text: str | None = None  # what `y` copies, if that is not the filter
    field: Field | None = None  # the field that the row is about
    note: str = ""  # shown under the table while the cursor is on the row
    notable: frozenset[str] = frozenset()  # the titles of the cells that should catch the eye
    is_minor: bool = False


class Answer(Struct, frozen=True, kw_only=True):
    """What a question found. `rows`, `caveats` and `complete` are the part that is promised to users."""

    columns: Sequence[AnswerColumn] = ()
    table: Sequence[AnswerRow] = ()
    unfolded: "Answer | None" = None  # with every row, if `table` shows only the best few
    summary: str = ""  # such as "4 patterns in 1,000 records"
    why_empty: str = ""  # why there is no row
    caveats: list[str] = []  # sentences on whatever was left out, cut, sampled or not read
    complete: bool = True  # every record that was asked for was read and looked at
    is_cut: bool = False  # the limit left out rows
    share_read: float = 1.0  # below 1 for an early answer, which is from an even sample
    distributions: "Mapping[str, Distribution]" = {}  # of a number, for "matches" and for "all"
    suggests_patterns: bool = False  # nearly all values differ, so their patterns would say more

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows as `--json` prints them."""
        table = (self.unfolded or self).table
        return [row.data for row in table if row.data is not None]

    def __repr__(self) -> str:
        from k2tui.questions.text import answer_text

        lines = [self.summary, answer_text(self) or self.why_empty, *self.caveats]
        return "\n".join(filter(None, lines))
