"""The four queries that the SQL screen offers to start from, written with the open streams' own ids."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from k2tui.filters.fields import snake_case
from k2tui.model import ID_HEADER
from k2tui.query.sql.plans import TableColumns
from k2tui.query.sql.schema import SqlColumn, walk_columns
from k2tui.query.sql.spelling import sql_name

_ID = re.compile(r"(^|_)(id|uuid|key)$")
_MOST_LINKS = 3

_NEVER_IN_SECOND = """select {key}, min(_time) as started
from {first} a anti join {second} b on {same_id}
where {key} is not null
group by all order by started"""

_ONLY_ONE_RECORD = """select {key}, min(_time) as started
from {table} where {key} is not null
group by all having count(*) = 1 order by min(_time)"""

_FIRST_TO_SECOND = """with a as (select {key} as {name}, min(_time) as first from {first} group by all),
  b as (select {other_key} as {name}, min(_time) as first from {second} group by all)
select a.{name}, epoch(b.first - a.first) as seconds
from a join b on {same_id} order by 2 desc"""

_FIRST_TO_LAST = """select {key}, epoch(max(_time) - min(_time)) as seconds
from {table} where {key} is not null
group by all having count(*) > 1 order by 2 desc"""

_DUPLICATES = """select {key}, count(*) as copies, min(_time) as first, max(_time) as last
from {table} where {key} is not null
group by all having count(*) > 1 order by 2 desc, 3"""

# Yesterday's count is NULL, not 0, unless the records reach back that far.
_HOUR_BESIDE_YESTERDAY = """with
  hour as (select max(_time) - interval 1 hour as start, min(_time) as oldest from {table}),
  times as (select _time + to_days(ago.n) as t, ago.n as days from {table}, range(2) ago(n))
select time_bucket(interval 5 minutes, t) as time, count_if(days = 0) as this_hour,
  if(min(oldest) <= min(start) - interval 1 day, count_if(days = 1), null) as yesterday
from times, hour where t > start and t <= start + interval 1 hour group by 1 order by 1"""


class SqlTemplate(NamedTuple):
    title: str
    sql: str


class _IdColumn(NamedTuple):
    spelled: str
    column: SqlColumn


class _Link(NamedTuple):
    """Two streams that have an id in common. The work is taken to start in the first."""

    first: str
    second: str
    key: _IdColumn
    other_key: _IdColumn


def sql_templates(table: str, columns: Sequence[SqlColumn], streams: TableColumns) -> list[SqlTemplate]:
    """Templates for `table`, which has `columns`, and for the open `streams` that share an id.

    They ask what started and never finished, how long it took, what came twice, and how this hour compares.
    """
    ids = _id_columns(table, columns)
    subject = min(ids, key=lambda words: not _is_named_after(table, words), default=None)
    key = ids[subject].spelled if subject else None
    source = sql_name(table)
    links = list(islice(_links(table, streams), _MOST_LINKS))

    templates = [*map(_never_in_second, links), *map(_first_to_second, links)]
    if key and not links:
        templates += [
            SqlTemplate(
                f"Started and never finished: {key} with only one record",
                _ONLY_ONE_RECORD.format(key=key, table=source),
            ),
            SqlTemplate(
                f"The time from the first record of each {key} to its last",
                _FIRST_TO_LAST.format(key=key, table=source),
            ),
        ]
    identity = key or "_content"
    if any(column.name == ID_HEADER for column in columns):
        identity = sql_name(ID_HEADER)
    return [
        *templates,
        SqlTemplate(f"Duplicates of {identity} in {table}", _DUPLICATES.format(key=identity, table=source)),
        SqlTemplate(f"This hour of {table} beside yesterday's", _HOUR_BESIDE_YESTERDAY.format(table=source)),
    ]


def _id_columns(table: str, columns: Sequence[SqlColumn]) -> dict[str, _IdColumn]:
    """The ids by their words, in which `order.id`, `orderId` and the `id` of `orders` are all `order_id`."""
    ids: dict[str, _IdColumn] = {}
    for spelled, column in walk_columns(columns):
        words = snake_case(spelled)
        if not column.path or not column.is_leaf or "unnest(" in spelled or column.name == ID_HEADER:
            continue
        if words == "id":
            words = f"{table.lower().removesuffix('s')}_id"
        if _ID.search(words):
            ids.setdefault(words, _IdColumn(spelled, column))
    return ids


def _is_named_after(table: str, id_words: str) -> bool:
    return table.lower().startswith(id_words.removesuffix("_id"))


def _links(table: str, streams: TableColumns) -> Iterator[_Link]:
    """Each pair of streams with an id in common, starting with the pairs that `table` is in."""
    ids = {name: _id_columns(name, columns) for name, columns in streams.items()}
    for first, second in sorted(combinations(streams, 2), key=lambda pair: table not in pair):
        shared = [words for words in ids[first] if words in ids[second]]
        if not shared:
            continue
        own = [words for words in shared if _is_named_after(first, words) or _is_named_after(second, words)]
        words = (own or shared)[0]
        if _is_named_after(second, words):  # an `order_id` starts in `orders`
            first, second = second, first
        yield _Link(first, second, ids[first][words], ids[second][words])


def _same_id(link: _Link, first_id: str, second_id: str) -> str:
    cast = "" if link.key.column.type == link.other_key.column.type else "::varchar"
    return f"b.{second_id}{cast} = a.{first_id}{cast}"


def _never_in_second(link: _Link) -> SqlTemplate:
    key = link.key.spelled
    sql = _NEVER_IN_SECOND.format(
        key=key,
        first=sql_name(link.first),
        second=sql_name(link.second),
        same_id=_same_id(link, key, link.other_key.spelled),
    )
    return SqlTemplate(f"Started and never finished: {key} in {link.first}, but never in {link.second}", sql)


def _first_to_second(link: _Link) -> SqlTemplate:
    key = link.key.spelled
    name = sql_name(link.key.column.name)
    sql = _FIRST_TO_SECOND.format(
        key=key,
        other_key=link.other_key.spelled,
        name=name,
        first=sql_name(link.first),
        second=sql_name(link.second),
        same_id=_same_id(link, name, name),
    )
    return SqlTemplate(f"The time from {link.first} to {link.second}, for each {key}", sql)
