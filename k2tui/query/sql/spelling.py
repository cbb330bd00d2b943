"""SQL as text: its tokens, and how a name or a string is written in it."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from k2tui.printable import printable

# DuckDB's reserved words, which a name must be quoted to use.
RESERVED = frozenset(
    """all analyse analyze and anti any array as asc asof asymmetric at authorization binary both by case cast
    check collate collation column columns concurrently constraint create cross default deferrable desc
    describe distinct do else end except false fetch for foreign freeze from full generated glob group having
    ilike in initially inner intersect into is isnull join lambda lateral leading left like limit map natural
    not notnull null offset on only or order outer overlaps pivot pivot_longer pivot_wider placing positional
    primary qualify references returning right select semi show similar some struct summarize symmetric table
    tablesample then to trailing true try_cast tuple union unique unpack unpivot using variadic verbose when
    where window with""".split()  # noqa: SIM905
)
KEYWORDS = RESERVED | {"between", "exclude", "exists", "filter", "interval", "over", "partition", "recursive"}

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))
    |(?P<string>'(?:[^']|'')*+'?|[eE]'(?:[^'\\]|''|\\.)*+'?|(?P<tag>\$(?:[^\W0-9]\w*)?\$).*?(?:(?P=tag)|\Z))
    |(?P<quoted>"(?:[^"]|"")*+"?)
    |(?P<number>[0-9][0-9_]*(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)
    |(?P<word>\w+)
    |(?P<symbol>\S)""",
    re.VERBOSE | re.DOTALL,
)


class SqlToken(NamedTuple):
    kind: str  # the name of a group in _TOKEN
    start: int
    end: int
    text: str

    @property
    def name(self) -> str:
        """The name that a word or a quoted token stands for, in lower case. It is empty for other tokens."""
        if self.kind == "quoted":
            return self.text[1:].removesuffix('"').replace('""', '"').lower()
        if self.kind == "word":
            return self.text.lower()
        return ""


def sql_tokens(text: str) -> Iterator[SqlToken]:
    """Splits a query for highlighting and completion. The query may be unfinished."""
    for found in _TOKEN.finditer(text):
        yield SqlToken(str(found.lastgroup), found.start(), found.end(), found[0])


def sql_name(name: str) -> str:
    """A table's or a column's name, quoted only if it must be."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in KEYWORDS:
        return name
    return quoted_name(name)


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def sql_text(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def column_name(key: str) -> str:
    """The name of a key's column, unless another column has it."""
    return printable(key) or "_"


def table_name(stream_name: str) -> str:
    """A stream's table has its name. A file's has the file's, without the folder and the ending."""
    return re.sub(r"(\.[a-z0-9]+)+$", "", PurePath(stream_name).name, flags=re.IGNORECASE)
