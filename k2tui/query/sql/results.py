"""Reads a query's stored rows back: as cells, JSON, CSV, Parquet or a chart. It runs in a worker."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct

from k2tui.printable import printable_json
from k2tui.query.formats import Printed, csv_rows
from k2tui.query.sql.execution import RESULT_TABLE, ResultColumn, StoredRows, write_parquet
from k2tui.query.sql.groups import RowGroup, row_group
from k2tui.query.sql.sandbox import SqlConnection, sandbox
from k2tui.query.sql.schema import ORIGIN_COLUMNS, OTHER_LIST, OTHER_VALUE, WHOLE_JSON
from k2tui.query.sql.spelling import quoted_name

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

Cells = list[str | None]  # a row as text, with None for NULL
Converter = Callable[[Any], Any]

MAX_SERIES = 8
_CHART_SLOTS = 1000
_NESTED = {"list", "array", "struct", "map"}
_AS_TEXT = {"interval", "time", "time with time zone", "date", "uuid", "blob", "bit", "timestamp_ns"}

_encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)


def _opened(rows: StoredRows) -> AbstractContextManager[SqlConnection]:
    return sandbox(rows.files, database=rows.path, spill=f"{rows.path}.spill")


def _time_text(moment: datetime | str, zone: tzinfo | None, *, has_zone: bool) -> str:
    """A time that has a zone is fetched in UTC, and is shown in `zone`. Any other is shown as it is."""
    if isinstance(moment, str) or moment.year in (1, 9999):  # beyond the calendar, or infinite
        return str(moment)
    if has_zone:
        moment = moment.replace(tzinfo=UTC).astimezone(zone)
    text = moment.isoformat(timespec="microseconds" if moment.microsecond % 1000 else "milliseconds")
    return text.replace("+00:00", "Z")


def _converter(kind: "DuckDBPyType", zone: tzinfo | None) -> Converter | None:
    """What makes a value that is not NULL fit for JSON. None if it is fit as it is."""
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
    return [None if each is None else convert(each) for each in values] if convert else values


def _object(value: dict[str, Any], members: dict[str, Converter | None]) -> Any:
    """A struct that stands for a value of another type gives that value."""
    for name, convert in members.items():
        if convert and value[name] is not None:
            value[name] = convert(value[name])
    others = [value.pop(name, None) for name in (WHOLE_JSON, OTHER_VALUE, OTHER_LIST)]
    return next((other for other in others if other is not None), value)


def _fetched(column: str, kind: "DuckDBPyType", longest: int) -> str:
    """The expression that fetches a column. A time with a zone would need a zone database."""
    if str(kind) == "VARCHAR" and longest:
        return f"left({column}, {longest})"
    if kind.id in _AS_TEXT:
        return f"{column}::VARCHAR"
    naive = str(kind).replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMP")
    return column if naive == str(kind) else f"{column}::{naive}"


def _fetch(rows: StoredRows, start: int, stop: int, zone: tzinfo | None, longest: int = 0) -> list[Any]:
    """The values of some rows, as a list for each column. Strings may be cut at `longest` characters."""
    with _opened(rows) as connection:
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
    return value if isinstance(value, str) else _encoder.encode(value).decode()


def read_cells(rows: StoredRows, start: int, stop: int, zone: tzinfo | None, longest: int) -> list[Cells]:
    """Rows as text, with lists and structs as JSON. A double has 12 digits: past those it is mostly noise."""

    def shown(value: object) -> str:
        return (
            f"{value:.12g}"
            if isinstance(value, float) and abs(value) < 1e11
            else _text(value)[: longest or None]
        )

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
    with _opened(rows) as connection, StreamWriter.from_writable(output) as writer:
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
    return csv_rows([["" if each is None else _text(each) for each in column] for column in columns])


def copy_to_parquet(rows: StoredRows) -> str:
    """Returns the path of a new scratch file."""
    path = f"{rows.path}.parquet"
    with sandbox([path, *rows.files], database=rows.path, alone=True) as connection:
        write_parquet(connection, RESULT_TABLE, rows.columns, path)
    return path


def read_origin(rows: StoredRows, text: str, index: int) -> tuple[str | None, int] | RowGroup | None:
    """Where a row of the query `text` came from: a record's stream and row, or a group of records."""
    width, names = len(rows.columns), [column.name for column in rows.columns]
    with _opened(rows) as connection:
        query = f"SELECT COLUMNS(*)::VARCHAR FROM {RESULT_TABLE} WHERE rowid = {index}"
        values = list(connection.execute(query).fetchall()[0])
        if rows.has_origins:
            stream, row = values[width : width + 2]
        elif group := row_group(connection, text, values[:width]):
            return group
        else:
            stream, row = (values[names.index(own)] if own in names else None for own in ORIGIN_COLUMNS)
    return (stream, int(row)) if row and row.isdecimal() else None


class SqlChart(Struct, frozen=True):
    """Lines over time. Each point is a time, and the lowest and highest of the values near it."""

    series: dict[str, list[tuple[int, float, float]]]
    left_out: int  # series past MAX_SERIES, which are those with the lowest peaks


def can_chart(rows: StoredRows) -> bool:
    return rows.count > 1 and rows.columns[0].is_time and bool(_measures(rows))


def _measures(rows: StoredRows) -> list[int]:
    return [
        index
        for index, each in enumerate(rows.columns)
        if each.is_number and each.name not in ("_row", "_size")
    ]


def read_chart(rows: StoredRows) -> SqlChart:
    """A line for each column of numbers, split by the values of the columns that are not numbers or times."""
    measures = _measures(rows)
    splits = [index for index, each in enumerate(rows.columns) if not (each.is_number or each.is_time)]
    with _opened(rows) as connection:
        # In `select time, status, count(*)`, a number that makes the rows of one time differ is a split too.
        if not splits and len(measures) > 1 and not rows.has_origins:
            repeats = f"SELECT count(DISTINCT c0) < count(c0) FROM {RESULT_TABLE}"
            splits = [measures.pop(0)] if connection.execute(repeats).fetchall()[0][0] else []
        labels = [
            f"coalesce(left(c{index}::VARCHAR, 60), 'NULL')" for index in splits if not rows.has_origins
        ]
        selects = [
            f"SELECT epoch_ms(c0) AS ms, c{index}::DOUBLE AS y, {index} AS measure,"
            f" concat_ws(' ', {', '.join(labels) or 'NULL'}) AS label FROM {RESULT_TABLE}"
            for index in measures
        ]
        points = connection.execute(
            f"""WITH points AS NOT MATERIALIZED (
                FROM ({" UNION ALL ".join(selects)}) WHERE isfinite(y) AND ms IS NOT NULL),
            span AS (SELECT min(ms) AS first, (max(ms) - min(ms)) // {_CHART_SLOTS} + 1 AS step FROM points),
            shown AS (SELECT label, measure, count(*) OVER () AS total FROM points
                GROUP BY label, measure ORDER BY max(abs(y)) DESC, label, measure LIMIT {MAX_SERIES})
            SELECT label, measure, min(ms), min(y), max(y), any_value(total)
            FROM points JOIN shown USING (label, measure), span
            GROUP BY label, measure, (ms - first) // step ORDER BY 1, 2, 3"""
        ).fetchall()
    series: dict[str, list[tuple[int, float, float]]] = {}
    for label, measure, moment, low, high, _ in points:
        name = rows.columns[measure].name if len(measures) > 1 or not label else ""
        series.setdefault(f"{label} {name}".strip(), []).append((moment, low, high))
    return SqlChart(series, max(points[0][-1] - MAX_SERIES, 0) if points else 0)
