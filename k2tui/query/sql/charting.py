"""Reads a query's stored rows as series over time, for the chart. It runs in a worker process."""

from msgspec import Struct

from k2tui.query.sql.execution import RESULT_TABLE, StoredRows
from k2tui.query.sql.results import opened
from k2tui.query.sql.sandbox import SqlConnection

MAX_SERIES = 8
_SLOTS = 1000  # a series has at most this many points, however many rows there are

_POINTS = f"""
    WITH points AS NOT MATERIALIZED (FROM ({{selects}}) WHERE isfinite(y)),
    span AS (SELECT min(ms) AS first, (max(ms) - min(ms)) // {_SLOTS} + 1 AS step FROM points),
    shown AS (
        SELECT label, measure, count(*) OVER () AS total FROM points
        GROUP BY label, measure ORDER BY max(abs(y)) DESC, label, measure LIMIT {MAX_SERIES})
    SELECT label, measure, min(ms), arg_max(y, abs(y)), count(*), any_value(total)
    FROM points JOIN shown USING (label, measure), span
    GROUP BY label, measure, (ms - first) // step ORDER BY 1, 2, 3"""


class SqlPoint(Struct, frozen=True):
    time_ms: int
    value: float  # of the rows near this time, the value that is furthest from zero
    rows: int


class SqlChart(Struct, frozen=True):
    series: dict[str, list[SqlPoint]] = {}
    measures: list[str] = []  # the names of the columns of numbers
    left_out: int = 0  # series past MAX_SERIES, which are those with the lowest peaks


def can_chart(rows: StoredRows) -> bool:
    return rows.count > 1 and rows.columns[0].is_time and bool(_number_columns(rows))


def read_chart(rows: StoredRows) -> SqlChart:
    """A series for each column of numbers, split by the values of the columns of other types."""
    with opened(rows) as connection:
        measures, splits = _measures_and_splits(connection, rows)
        labels = ", ".join(f"coalesce(left(c{index}::VARCHAR, 60), 'NULL')" for index in splits)
        selects = [
            f"SELECT epoch_ms(c0) AS ms, c{index}::DOUBLE AS y, {index} AS measure,"
            f" concat_ws(' ', {labels or 'NULL'}) AS label FROM {RESULT_TABLE}"
            " WHERE year(c0) BETWEEN 1000 AND 3000"  # the axis cannot show times such as 'infinity'
            for index in measures
        ]
        points = connection.execute(_POINTS.format(selects=" UNION ALL ".join(selects))).fetchall()
    series: dict[str, list[SqlPoint]] = {}
    left_out = 0
    for label, measure, time_ms, value, count, total_series in points:
        name = label
        if len(measures) > 1 or not splits:
            name = f"{label} {rows.columns[measure].name}".strip()
        series.setdefault(name, []).append(SqlPoint(time_ms, value, count))
        left_out = max(total_series - MAX_SERIES, 0)
    return SqlChart(series, [rows.columns[index].name for index in measures], left_out)


def _number_columns(rows: StoredRows) -> list[int]:
    columns = enumerate(rows.columns)
    return [index for index, column in columns if column.is_number and column.name not in ("_row", "_size")]


def _measures_and_splits(connection: SqlConnection, rows: StoredRows) -> tuple[list[int], list[int]]:
    """The indexes of the columns that are drawn, and of those whose values tell the series apart."""
    measures = _number_columns(rows)
    if rows.has_origins:  # each row is a record, and not a group
        return measures, []
    splits = [index for index, column in enumerate(rows.columns) if not (column.is_number or column.is_time)]
    if splits or len(measures) == 1:
        return measures, splits
    # In `select time, status, count(*)`, the times repeat, and the first number is what splits them.
    times_repeat = f"SELECT count(DISTINCT c0) < count(c0) FROM {RESULT_TABLE}"
    if connection.execute(times_repeat).fetchall()[0][0]:
        return measures[1:], measures[:1]
    return measures, []
