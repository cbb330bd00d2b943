"""Queries that k2tui writes: ready questions that fit the open streams, and a field's measures."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from k2tui.filters import Field
from k2tui.filters.fields import snake_case
from k2tui.model import ID_HEADER
from k2tui.query.sql.schema import SqlColumn, walk_columns
from k2tui.query.sql.shapes import INTEGER, NUMBER
from k2tui.query.sql.spelling import sql_field, sql_name

_INTERVALS = {"day": 86_400_000, "hour": 3_600_000, "minute": 60_000, "second": 1000, "millisecond": 1}
_BUCKETS_MS = [1000 * seconds for seconds in (1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86_400)]
_MOST_BUCKETS = 200
_ID = re.compile(r"(^|_)(id|uuid|key)$")
_DURATION = re.compile(r"latency|duration|elapsed|took|(^|_)(ms|us|ns|seconds)$")
_MONEY = re.compile(r"amount|total|price|cost|cents")
_CATEGORIES = "path route endpoint event_type type status level region service name".split()  # noqa: SIM905


class ReadyQuestion(NamedTuple):
    title: str
    sql: str


def _interval(milliseconds: int) -> str:
    unit = next(name for name, length in _INTERVALS.items() if milliseconds % length == 0)
    count = milliseconds // _INTERVALS[unit]
    return f"interval {count} {unit}{'s' * (count != 1)}"


def measure_sql(
    field: Field | None,
    table: str = "matches",
    bucket_ms: int | None = None,
    split: Field | None = None,
    measures: Sequence[str] = ("min", "p50", "p95", "p99", "max", "sum"),
    *,
    cast: bool = False,
    durations: bool = False,
) -> str:
    """A query for measures of a field, each `count`, `pNN` or an aggregate's name, or with no field a count.

    `cast` is for a field that is not always a JSON number. Its other values are then left out.
    `durations` is for one that holds text such as `1.5s`, and measures it in milliseconds.
    """
    value, keys = sql_field(field) if field else "*", [sql_field(split)] if split else []
    measures = measures if field else ["count"]
    source = sql_name(table)
    if "unnest(" in value or any("unnest(" in key for key in keys):  # an aggregate cannot hold an unnest
        inner = ["_time", *(f"{key} as split" for key in keys), *([f"{value} as value"] if field else [])]
        source = f"(select {', '.join(inner)} from {source})"
        value, keys = "value" if field else "*", ["split"] * len(keys)
    if durations:
        value = f"1000 * epoch(try_cast(replace({value}, 'µ', 'u') as interval))"
    elif field and (cast or field.path is None):
        value = f"try_cast({value} as double)"
    if bucket_ms:
        keys.insert(0, f"time_bucket({_interval(bucket_ms)}, _time) as time")
    calls = [f"{_measure(name, value)} as {name}" for name in measures]
    return _query([*keys, *calls], source, "group by all order by all" if keys else "")


def _measure(name: str, value: str) -> str:
    if re.fullmatch(r"p[0-9]+", name):
        return f"quantile_cont({value}, {int(name[1:]) / 100:g})"
    return f"{name}({value})"


def _query(columns: Sequence[str], source: str, rest: str) -> str:
    separator = ", " if len(", ".join(columns)) < 68 else ",\n  "
    return f"select {separator.join(columns)}\nfrom {source} {rest}".rstrip()


def ready_questions(
    tables: Mapping[str, Sequence[SqlColumn]], table: str, span_ms: int
) -> list[ReadyQuestion]:
    """Questions about `table`, with its own columns. The other `tables` are streams to compare it with."""
    fields, source = _plain_fields(tables[table]), sql_name(table)
    bucket = _interval(
        next((each for each in _BUCKETS_MS if span_ms / each <= _MOST_BUCKETS), _BUCKETS_MS[-1])
    )
    time = f"time_bucket({bucket}, _time) as time"
    numbers = {
        words: each if column.type != "VARCHAR" else f"try_cast({each} as double)"
        for words, (each, column) in fields.items()
        if column.shape.kinds & {INTEGER, NUMBER} and not _ID.search(words)
    }
    timing = next((each for words, each in numbers.items() if _DURATION.search(words)), None)
    money = next((each for words, each in numbers.items() if _MONEY.search(words)), None)
    category = next(
        (fields[words][0] for name in _CATEGORIES for words in fields if _ends(words, name)), None
    )
    questions = []
    if measured := timing or money or next(iter(numbers.values()), None):
        p50, p95, p99 = (f"{_measure(name, measured)} as {name}" for name in ("p50", "p95", "p99"))
        over_time = _query([time, p50, p95, p99], source, "group by all order by time")
        questions.append(ReadyQuestion(f"Percentiles of {_named(measured)} over time", over_time))
        if category and timing:
            by_category = _query(
                [category, "count(*) as count", p50, p95], source, "group by all order by p95 desc"
            )
            questions.append(ReadyQuestion(f"Percentiles of {_named(measured)} by {category}", by_category))
    unit = next((each for words, (each, _) in fields.items() if _ends(words, "currency")), category)
    if money and unit:
        sums = _query(
            [unit, "count(*) as count", f"sum({money}) as sum"], source, "group by all order by sum desc"
        )
        questions.append(ReadyQuestion(f"Sum of {_named(money)} by {unit}", sums))
    counts = _query(
        [time, *filter(None, [category]), "count(*) as count"], source, "group by all order by time"
    )
    questions.append(ReadyQuestion("Records over time" + (f", by {category}" if category else ""), counts))
    for key in _identities(fields, table):
        seen = [key, "count(*) as copies", "min(_time) as first", "max(_time) as last"]
        rest = f"where {key} is not null\ngroup by all having copies > 1 order by copies desc, first"
        questions.append(ReadyQuestion(f"Duplicates of {key}", _query(seen, source, rest)))
    questions.append(
        ReadyQuestion("The newest records", f"select * from {source} order by _time desc limit 100")
    )
    questions.append(ReadyQuestion("The columns and their types", f"describe {source}"))
    return [*questions, *_missing_elsewhere(tables, table)]


def _named(value: str) -> str:
    return value.removeprefix("try_cast(").removesuffix(" as double)")


def _plain_fields(columns: Sequence[SqlColumn]) -> dict[str, tuple[str, SqlColumn]]:
    """The fields that hold one value, by their words: `order.id` and `orderId` are both `order_id`."""
    fields: dict[str, tuple[str, SqlColumn]] = {}
    for spelled, column in walk_columns(columns):
        if column.path and not (column.members or column.element or "unnest(" in spelled):
            fields.setdefault(snake_case(spelled), (spelled, column))
    return fields


def _ends(words: str, last: str) -> bool:
    return words == last or words.endswith(f"_{last}")


def _identities(fields: Mapping[str, tuple[str, SqlColumn]], table: str) -> list[str]:
    """The producer's id, and the field that most likely tells one record's subject from another's."""
    own = [words for words in (f"{table.lower().removesuffix('s')}_id", "id") if words in fields]
    ids = [*own, *(words for words in fields if _ID.search(words) and words != snake_case(ID_HEADER))][:1]
    return [fields[words][0] for words in (*ids, snake_case(ID_HEADER)) if words in fields] or ["_content"]


def _missing_elsewhere(tables: Mapping[str, Sequence[SqlColumn]], table: str) -> Iterator[ReadyQuestion]:
    def ids(name: str) -> dict[str, tuple[str, SqlColumn]]:
        fields = _plain_fields(tables[name])
        return {
            f"{name.lower().removesuffix('s')}_id" if words == "id" else words: field
            for words, field in fields.items()
            if _ID.search(words) and words != snake_case(ID_HEADER)
        }

    pairs = [(table, other) for other in tables if other != table]
    for first, second in (*pairs, *(pair[::-1] for pair in pairs)):
        ours, theirs = ids(first), ids(second)
        if shared := [words for words in ours if words in theirs]:
            words = min(shared, key=lambda words: not first.lower().startswith(words.removesuffix("_id")))
            (key, column), (their_key, their_column) = ours[words], theirs[words]
            cast = "" if column.type == their_column.type else "::varchar"
            # For `not exists`, DuckDB would first copy the table, which takes three times as long.
            join = f"anti join {sql_name(second)} b on b.{their_key}{cast} = a.{key}{cast}"
            rest = f"{join}\nwhere {key} is not null\ngroup by all order by first"
            query = _query([key, "min(_time) as first"], f"{sql_name(first)} a", rest)
            yield ReadyQuestion(f"{key} in {first}, but never in {second}", query)
