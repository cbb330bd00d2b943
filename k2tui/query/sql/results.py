"""Reads a query's stored rows back: as cells, JSON, CSV, Arrow or Parquet. It runs in a worker."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw

from k2tui.printable import printable_json
from k2tui.query.formats import Printed, csv_rows
from k2tui.query.sql.execution import RESULT_TABLE, ResultColumn, StoredRows, write_parquet
from k2tui.query.sql.sandbox import SqlConnection, sandbox
from k2tui.query.sql.schema import ORIGIN_COLUMNS, OTHER_LIST, OTHER_VALUE, WHOLE_JSON
from k2tui.query.sql.spelling import quoted_name

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

Cells = list[str | None]  # a row as text, with None for NULL
Converter = Callable[[Any], Any]

_NESTED = {"list", "array", "struct", "map"}
_AS_TEXT = {"interval", "time", "time with time zone", "date", "uuid", "blob", "bit", "timestamp_ns"}

_encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)


def opened(rows: StoredRows) -> AbstractContextManager[SqlConnection]:
    return sandbox(rows.files, database=rows.path, spill=f"{rows.path}.spill")


def _time_text(moment: datetime | str, zone: tzinfo | None, *, has_zone: bool) -> str:
    """A time that has a zone is fetched in UTC, and is shown in `zone`. Any other is shown as it is."""
    if isinstance(moment, str) or moment.year in (1, 9999):  # beyond the calendar, or infinite
        return str(moment)
    if has_zone:
        moment = moment.replace(tzinfo=UTC).astimezone(zone)
    precision = "microseconds" if moment.microsecond % 1000 else "milliseconds"
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def _converter(kind: "DuckDBPyType", zone: tzinfo | None) -> Converter | None:
    """The function that prepares a value of this type for JSON, or None if no change is needed."""
    if str(kind) == "JSON":
        return _json_value
    if kind.id in ("double", "float"):  # JSON would have null for these
        return lambda number: number if math.isfinite(number) else str(Decimal(number))
    if kind.id == "decimal":
        return lambda number: Raw(f"{number:f}")
    if kind.id.startswith("timestamp") and kind.id not in _AS_TEXT:
        return partial(_time_text, zone=zone, has_zone=kind.id == "timestamp with time zone")
    if kind.id in ("list", "array"):
        convert = _converter(kind.children[0][1], zone)  # type: ignore[arg-type]
        return convert and (lambda values: _converted(convert, values))
    if kind.id == "struct":
        members = {name: _converter(member, zone) for name, member in kind.children}  # type: ignore[arg-type]
        return lambda value: _object(value, members) if isinstance(value, dict) else value
    if kind.id == "map" and kind.children[0][1].id not in _NESTED:  # type: ignore[union-attr]
        convert = _converter(kind.children[1][1], zone)  # type: ignore[arg-type]
        return lambda value: dict(zip(map(str, value), _converted(convert, value.values()), strict=True))
    return None


def _json_value(text: str) -> Raw | str:
    try:
        return Raw(msgspec.json.format(text, indent=-1))
    except msgspec.DecodeError:  # DuckDB's JSON may hold NaN
        return text


def _converted(convert: Converter | None, values: Any) -> Any:
    if convert is None:
        return values
    return [None if value is None else convert(value) for value in values]


def _object(value: dict[str, Any], members: dict[str, Converter | None]) -> Any:
    """A struct as a dict, or else the value in the member that k2tui added: `_json`, `_value` or `_list`."""
    for name, convert in members.items():
        if convert and value[name] is not None:
            value[name] = convert(value[name])
    others = [value.pop(name, None) for name in (WHOLE_JSON, OTHER_VALUE, OTHER_LIST)]
    return next((other for other in others if other is not None), value)


def _fetched(column: str, kind: "DuckDBPyType", longest: int) -> str:
    """The expression that fetches a column. Times come without a zone, as DuckDB would need pytz for one."""
    if str(kind) == "VARCHAR" and longest:
        return f"left({column}, {longest})"
    if kind.id in _AS_TEXT:
        return f"{column}::VARCHAR"
    naive = str(kind).replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMP")
    if naive == str(kind):
        return column
    return f"{column}::{naive}"


def _fetch(rows: StoredRows, start: int, stop: int, zone: tzinfo | None, longest: int = 0) -> list[Any]:
    """The values of some rows, as a list for each column. Strings may be cut at `longest` characters."""
    with opened(rows) as connection:
        kinds = connection.sql(f"FROM {RESULT_TABLE}").types[: len(rows.columns)]
        selected = [_fetched(f"c{index}", kind, longest) for index, kind in enumerate(kinds)]
        found = connection.execute(
            f"SELECT {', '.join(selected)} FROM {RESULT_TABLE} WHERE rowid >= {start} AND rowid < {stop}"
        ).fetchall()
        columns = zip(*found, strict=True)
        return [
            _converted(_converter(kind, zone), values) for kind, values in zip(kinds, columns, strict=False)
        ]


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    return _encoder.encode(value).decode()


def read_cells(rows: StoredRows, start: int, stop: int, zone: tzinfo | None, longest: int) -> list[Cells]:
    """Rows as text, with lists and structs as JSON. A double has 12 digits: past those it is mostly noise."""

    def shown(value: object) -> str:
        if isinstance(value, float) and abs(value) < 1e11:
            return f"{value:.12g}"
        return _text(value)[: longest or None]

    columns = [_converted(shown, values) for values in _fetch(rows, start, stop, zone, longest)]
    return list(map(list, zip(*columns, strict=True)))


def unique_names(columns: list[ResultColumn]) -> list[str]:
    """The columns' names. If several have one name, the later ones get a suffix."""
    names: list[str] = []
    for column in columns:
        name, number = column.name, 1
        while name in names:
            number += 1
            name = f"{column.name}_{number}"
        names.append(name)
    return names


def read_arrow(rows: StoredRows, count: int) -> bytes:
    """The first `count` rows, in Arrow's streaming format."""
    from nanoarrow.ipc import StreamWriter

    names = unique_names(rows.columns)
    selected = ", ".join(f"c{index} AS {quoted_name(name)}" for index, name in enumerate(names))
    output = BytesIO()
    with opened(rows) as connection, StreamWriter.from_writable(output) as writer:
        writer.write_stream(connection.sql(f"SELECT {selected} FROM {RESULT_TABLE} WHERE rowid < {count}"))
    return output.getvalue()


def read_json(rows: StoredRows, start: int, stop: int) -> bytes:
    """Rows as JSON objects, one to a line."""
    names = unique_names(rows.columns)
    found = zip(*_fetch(rows, start, stop, UTC), strict=True)
    return printable_json(_encoder.encode_lines([dict(zip(names, row, strict=True)) for row in found]))


def read_csv(rows: StoredRows, start: int, stop: int) -> Printed:
    """Rows for a spreadsheet, in which NULL is an empty cell."""
    columns = _fetch(rows, start, stop, UTC)
    return csv_rows([["" if value is None else _text(value) for value in column] for column in columns])


def copy_to_parquet(rows: StoredRows) -> str:
    """Returns the path of a new scratch file."""
    path = f"{rows.path}.parquet"
    with sandbox([path, *rows.files], database=rows.path, alone=True) as connection:
        write_parquet(connection, RESULT_TABLE, rows.columns, path)
    return path


def read_origin(rows: StoredRows, index: int) -> tuple[str | None, int] | None:
    """The stream and the row of the record that a row came from, if that is known."""
    positions = {column.name: position for position, column in enumerate(rows.columns)}
    if rows.has_origins:
        positions |= {name: position for position, name in enumerate(ORIGIN_COLUMNS, len(rows.columns))}
    if "_row" not in positions:
        return None
    stream_column = f"c{positions['_stream']}" if "_stream" in positions else "NULL"
    selected = f"{stream_column}::VARCHAR, c{positions['_row']}::VARCHAR"
    with opened(rows) as connection:
        query = f"SELECT {selected} FROM {RESULT_TABLE} WHERE rowid = {index}"
        stream, row = connection.execute(query).fetchall()[0]
    if row and row.isdecimal():
        return (stream, int(row))
    return None


def read_values(rows: StoredRows, position: int, index: int | None, most: int) -> list[str | None]:
    """Up to `most` different values of a column, as text, in the order of the rows. Or just row `index`'s."""
    condition = "true" if index is None else f"rowid = {index}"
    with opened(rows) as connection:
        found = connection.execute(
            f"SELECT c{position}::VARCHAR FROM {RESULT_TABLE} WHERE {condition}"
            f" GROUP BY 1 ORDER BY min(rowid) LIMIT {most}"
        ).fetchall()
    return [value for (value,) in found]
