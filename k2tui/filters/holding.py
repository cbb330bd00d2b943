"""`holds(…)`: finds a value that stands whole in a record's content or headers, under any name."""

import re
from collections.abc import Iterable
from functools import lru_cache

from k2tui.filters.contents import Contents
from k2tui.filters.fields import quote
from k2tui.filters.prefilter import Rows, exactly, union, without


@lru_cache(maxsize=1024)
def whole_value(value: str) -> re.Pattern[str]:
    """Returns a pattern for `value` where no letter or digit continues it.

    So `1001` is found in `ord_1001` and `/orders/1001`, but not in `21001`, in `19.1001` or inside a UUID.
    """
    before = after = ""
    if _is_letter_or_digit(value[0]):
        before = "(?<![A-Za-z0-9])"
    if _is_letter_or_digit(value[-1]):
        after = "(?![A-Za-z0-9])"
    if value.isascii() and value.isdigit():
        before += r"(?<![0-9]\.)(?!(?<=[0-9a-f]{4}-)[0-9]{4}-[0-9a-f]{4})"
        after += r"(?!\.[0-9])"
    return re.compile(before + re.escape(value) + after)


def rows_holding(value: str, contents: Contents, rows: Rows) -> Rows:
    needle, search, block = exactly(value), whole_value(value).search, contents.block
    in_content = [row for row in needle.possible_rows(contents.column, rows) if search(contents.text(row))]
    possible = without(needle.possible_rows(block.header_column, rows), in_content)
    in_headers = [row for row in possible if any(map(search, block.headers_at(row).values()))]
    return union(in_content, in_headers)


def holds_term(values: Iterable[str]) -> str:
    return f"holds({', '.join(map(_spelled, values))})"


def _spelled(value: str) -> str:
    if re.fullmatch(r"[\w.:@+/-]+", value):
        return value
    return quote(value)


def _is_letter_or_digit(character: str) -> bool:
    return character.isascii() and character.isalnum()
