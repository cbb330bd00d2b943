"""SQL for a caller with no user interface: one call, whose result is held in memory."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from k2tui.errors import UsageError
from k2tui.filters import EVERYTHING, Filter
from k2tui.printable import aligned_table
from k2tui.query.captures import CapturedStream
from k2tui.query.sql.database import SqlDatabase
from k2tui.query.sql.results import unique_names
from k2tui.query.sql.tables import sql_tables
from k2tui.units import plural

_PRINTED_ROWS = 50


@dataclass(frozen=True)
class SqlResult:
    """A query's rows. They stay usable after the database and the streams have been closed."""

    columns: list[str]  # the keys of each row
    total: int  # the query's rows, counting any that the limit left out
    complete: bool  # False if the streams lack records, or if the limit left out rows
    caveats: list[str]  # sentences on what the rows lack, and on columns that differ from their fields
    coverage: str  # a sentence on the records and the times that were queried
    json_lines: bytes = field(repr=False)  # what `k2tui sql --json` prints
    arrow_ipc: bytes | None = field(repr=False)  # the rows in Arrow's streaming format

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Each row as `json.loads` reads it. A decimal becomes a float; Arrow keeps all its digits."""
        return [json.loads(line) for line in self.json_lines.splitlines()]

    def __str__(self) -> str:
        """The first rows as a table, and then the caveats."""
        table = [self.columns]
        for line in self.json_lines.splitlines()[:_PRINTED_ROWS]:
            row = json.loads(line, parse_float=str)  # as text, so that a decimal keeps its digits
            table.append(["NULL" if value is None else str(value) for value in row.values()])
        lines = [aligned_table(table)]
        if self.total > len(table) - 1:
            lines.append(f"… of {plural(self.total, 'row')}")
        return "\n".join([*lines, *self.caveats])

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Gives the rows, with their SQL types, to polars, pandas, pyarrow or DuckDB."""
        import nanoarrow

        if self.arrow_ipc is None:
            raise UsageError("This result was made without Arrow.", "Ask again with arrow=True.")
        stream = nanoarrow.ArrayStream.from_readable(self.arrow_ipc)
        return stream.__arrow_c_stream__(requested_schema)


async def ask_sql(
    database: SqlDatabase,
    streams: Sequence[CapturedStream],
    query: str,
    wanted: Filter = EVERYTHING,
    *,
    limit: int | None = None,
    arrow: bool = True,
) -> SqlResult:
    """Runs `query` over the records of `streams` that pass `wanted`, and returns its first `limit` rows.

    Keep one `database` for many queries, since it loads each column only once.
    Raises SqlError if the query is wrong, and SearchError if it needs too much memory or disk.
    """
    statement = await database.read(query)
    answer = await database.run(statement, sql_tables(streams, wanted=wanted))
    with closing(answer):
        count = answer.count if limit is None else min(limit, answer.count)
        pieces = [piece async for _, piece in answer.json_pieces(count)]
        arrow_ipc = await answer.arrow(count) if arrow else None
    basis = answer.basis
    caveats = [*basis.caveats, *basis.notes]
    if count < answer.count:
        caveats.insert(0, f"This is the first {count:,} of {plural(answer.count, 'row')}.")
    return SqlResult(
        columns=unique_names(answer.columns),
        total=answer.count,
        complete=count == answer.count and not basis.shortfalls,
        caveats=caveats,
        coverage=basis.coverage,
        json_lines=b"".join(pieces),
        arrow_ipc=arrow_ipc,
    )
