"""SQL's sums, comparisons and orderings, set beside Python's Decimal."""

import re
from decimal import Decimal, localcontext
from random import Random
from statistics import median

import pytest

from k2tui.errors import SearchError, SqlError
from k2tui.query.sql.database import SqlDatabase
from tests.sql.conftest import Asker, records_of
from tests.support.captures import add

# Where a number is written, and the column that reads it.
PLACES = {"plain": "plain", "fine": "fine", "quoted": "quoted", "header": "header"}
PLACES |= {"wide": "payload.wide", "wide_quoted": "payload.wide_quoted"}


def _number(random, most_scale):
    digits = random.randrange(-(10**3), 10 ** random.randint(1, 8))
    return Decimal(digits).scaleb(-random.randint(0, most_scale))


def _record(index, numbers):
    text = {name: f"{number:f}" for name, number in numbers.items()}
    payload = f'{{"k{index}":1,"wide":{text["wide"]},"wide_quoted":"{text["wide_quoted"]}"}}'
    content = (
        f'{{"plain":{text["plain"]},"fine":{text["fine"]},"quoted":"{text["quoted"]}","payload":{payload}}}'
    )
    return records_of(content, headers={"header": text["header"]}, start=index)[0]


def _questions(random, rows, first, second):
    """Queries on the columns A and B, each with its right answer."""
    a, b = [row[first] for row in rows], [row[second] for row in rows]
    pairs = list(zip(a, b, strict=True))
    bound = random.choice(a)
    yield (
        "select sum(A), sum(A * B), sum(A - B) from t",
        [sum(a), sum(x * y for x, y in pairs), sum(a) - sum(b)],
    )
    yield "select min(A), max(A) from t", [min(a), max(a)]
    yield "select round(median(A)::decimal(38,10), 7) from t", [pytest.approx(median(a), abs=Decimal("1e-6"))]
    yield "select A from t order by 1 desc limit 5", sorted(a, reverse=True)[:5]
    yield f"select count(*) from t where A = {bound:f}", [a.count(bound)]
    yield f"select count(*) from t where A = {round(bound)}", [a.count(round(bound))]
    yield "select count(*) from t where A < B", [sum(x < y for x, y in pairs)]
    yield (
        "select sum(case when _row % 2 = 0 then A * B else A end) from t",
        [sum(x if index % 2 else x * y for index, (x, y) in enumerate(pairs))],
    )
    yield (
        "select sum(A) s from t union all select sum(A * B) from t"
        " union all select sum(B) + 1 from t order by s",
        sorted([sum(a), sum(x * y for x, y in pairs), sum(b) + 1]),
    )


async def _answer(ask, stream, query, spellings):
    """Runs the query. If it is refused, runs it again with the casts that the refusal gives."""
    for _ in range(3):
        text = query.translate(str.maketrans(spellings))
        try:
            return [Decimal(value) for row in await ask(text, stream) for value in row.values()]
        except SqlError as error:
            casts = {
                name: cast for cast, name in re.findall(r"(try_cast\((\S+) as [\w(),]+\))", error.advice)
            }
            if not casts.keys() & spellings.values():
                raise
            spellings |= {letter: casts[name] for letter, name in spellings.items() if name in casts}
    raise AssertionError(f"still refused: {text}")


@pytest.mark.parametrize("seed", range(3))
async def test_an_answer_is_decimals_own_or_is_refused_with_a_cast_that_gives_it(ask, stream_of, seed):
    random = Random(seed)
    scales = {name: random.randint(0, 6) for name in PLACES}
    rows = [{name: _number(random, scale) for name, scale in scales.items()} for _ in range(350)]
    stream = stream_of([_record(index, row) for index, row in enumerate(rows)], "t")
    names = list(PLACES)
    with localcontext(prec=60):
        for first in names[seed::3]:
            second = random.choice([name for name in names if name != first])
            for query, expected in _questions(random, rows, first, second):
                spellings = {"A": PLACES[first], "B": PLACES[second]}
                assert await _answer(ask, stream, query, spellings) == expected, (query, spellings)


TEXTS = records_of(
    {"n": "9", "status": "200", "code": "99", "o": {"n": "9.5"}, "list": ["9", "10"], "word": "7"},
    {"n": "10", "status": "503", "code": "12", "o": {"n": "10"}, "mixed": 9, "word": "b"},
    {"n": "n/a", "mixed": "10", "word": "a"},
    headers={"h": "1.5"},
)


@pytest.mark.parametrize(
    "query",
    [
        "select max(x) from (select coalesce(n, '0') x from t)",
        "select n, count(*) from t group by all order by all",
        "select rank() over (order by o.n) from t",
        "select arg_max(_row, mixed) from t",
        "select list_max(list) from t",
        "select 1 from t where n between '1' and '5'",
        "select 1 from t where status > '99'",
        "select 1 from t a join t b on a.status < b.code",
        "select max(x) from (select status x from t union all select code from t)",
        "select median(status) from t",
        "select 1 from t where o.n in (9, 10)",
        "select 1 from t where _headers['h'] = 2",
    ],
)
async def test_text_is_refused_wherever_it_would_be_ordered_or_rounded(ask, stream_of, query):
    with pytest.raises(SqlError, match=r"as text, which would be .*\n.*try_cast"):
        await ask(query, stream_of(TEXTS, "t"))


async def test_text_is_answered_where_the_answer_is_right(ask, stream_of):
    stream = stream_of(TEXTS, "t")
    assert await ask.column("select status from t where status >= '200' order by 1", stream) == ["200", "503"]
    assert await ask.column("select n from t where status = 503 and n like '1%'", stream) == ["10"]
    assert await ask.column("select word from t order by word", stream) == ["7", "a", "b"]
    summary = {row["column_name"]: row["max"] for row in await ask("summarize t", stream)}
    assert (summary["n"], summary["mixed"]) == ("10", "10")


@pytest.mark.parametrize(
    "query",
    [
        "select 1 from t where amount = '19.94'",
        "select list_median([amount, amount + 0.1]) from t",
        "select coalesce(fine, huge) from t",
    ],
)
async def test_rounding_that_cannot_be_avoided_is_refused(ask, stream_of, query):
    content = '{"amount":19.9,"fine":0.1234567890123456789012,"huge":123456789012345678901234567890}'
    with pytest.raises(SqlError, match="would be rounded"):
        await ask(query, stream_of(records_of(content), "t"))


async def test_wide_objects_are_typed_in_lists_events_later_queries_and_other_streams(ask, stream_of):
    def wide(number):
        return {f"k{number}": 1, "size": number, "user": {"id": -number}}

    stream = stream_of(records_of(*({"payload": wide(n), "items": [wide(n)]} for n in range(400))), "t")
    narrow = stream_of(records_of({"payload": {"size": 1000, "only": "here"}}), "u")
    events = stream_of(records_of(*([wide(n)] for n in range(1100))), "e")
    assert (await ask("from t limit 1", stream))[0]["payload"] == wide(0)
    assert await ask.column("select max(payload.size) from t", stream) == [399]
    assert await ask.column("select min(p.user.id) from (select payload p from t)", stream) == [-399]
    assert await ask.column("select max(item.size) from t, unnest(items) u(item)", stream) == [399]
    assert await ask.column("select max(items[1]['size']) from t", stream) == [399]
    assert await ask.column("select max(event.size) from e, unnest(_events) u(event)", events) == [1099]
    assert await ask.column("select payload from records where payload.size > 398", stream, narrow) == [
        wide(399),
        {"size": 1000, "only": "here"},
    ]
    for query, advice in {
        "select max(payload->>'size') from t": "try_cast",
        "select payload->>'$.k1' from t where payload.size = 1": r"payload\._json",
        "select payload.sise from t": "sise",
    }.items():
        with pytest.raises(SqlError, match=advice):
            await ask(query, stream)


async def test_a_header_that_stands_in_for_a_field_is_not_passed_over(ask, stream_of):
    stream = stream_of(records_of({"status": "ok"}, headers={"status": "seen"}), "t")
    assert await ask.column("select status from t", stream) == ["ok"]
    add(stream.capture, records_of({}, headers={"status": "failed"}, start=1))
    with pytest.raises(SqlError, match=r'coalesce\(status, "h:status"\)'):
        await ask("select status from t", stream)
    assert await ask.column('select coalesce(status, "h:status") from t', stream) == ["ok", "failed"]


async def test_loaded_columns_count_against_the_capture_limit(stream_of, workers, tmp_path_factory):
    random = Random(0)
    contents = ({name: random.randbytes(500).hex() for name in "abc"} for _ in range(1000))
    stream = stream_of(records_of(*contents), "t")
    stream.capture.cap.limit_bytes = stream.capture.disk_bytes + 1_900_000  # room for one column, not two
    async with SqlDatabase(lambda: tmp_path_factory.mktemp("sql"), workers) as database:
        ask = Asker(database)
        for name in "ab":
            assert await ask.column(f"select count(distinct {name}) from t", stream) == [1000]
            ask.last.close()
        with pytest.raises(SearchError, match="capture limit"):
            await ask("select count(*) from t where a = b", stream)
