"""Whatever records hold becomes columns, exactly, with no schema given."""

import gzip
import json
from collections import Counter, defaultdict
from decimal import Decimal
from random import Random
from statistics import quantiles

import pytest

from k2tui.errors import SqlError
from k2tui.model import Record
from k2tui.query.sql.tables import sql_tables
from tests.sql.conftest import records_of
from tests.support.captures import START_MS, add


def _request(random, number):
    """What a record means. Fields go missing, appear late and change their types."""
    fields = {
        "id": 2**63 - 1 - number if number % 2 else number,
        "route": random.choice(["/a", "/b", "/c", "/d"]),
        "took": random.choice([random.randrange(900), Decimal(random.randrange(90_000)) / 100]),
        "code": random.choice([200, 404, "timeout", True]) if number > 1500 else 200,
    }
    if number > 2900:
        fields["late"] = 2**64 + number
    return {name: value for name, value in fields.items() if name == "id" or random.random() < 0.9}


def _written(random, fields):
    pairs = {
        name: str(value) if isinstance(value, Decimal) else json.dumps(value)
        for name, value in fields.items()
    }
    if random.random() < 0.3:
        content = " ".join(f"{name}={value}" for name, value in pairs.items()).encode()
    else:
        content = ("{" + ",".join(f'"{name}":{value}' for name, value in pairs.items()) + "}").encode()
    return gzip.compress(content, 1) if random.random() < 0.3 else content


@pytest.mark.parametrize("seed", [1, 2])
async def test_sql_agrees_with_plain_python_on_json_logfmt_and_gzip(ask, stream_of, seed):
    random = Random(seed)
    meant = [_request(random, number) for number in range(3000)]
    records = records_of(*(_written(random, fields) for fields in meant))
    stream = stream_of(records[:1400], "requests", block_records=350)
    assert await ask.column("select sum(code) from requests", stream) == [
        sum(f.get("code", 0) for f in meant[:1400])
    ]
    add(stream.capture, records[1400:], 350)

    def as_text(value):
        return value if value is None or isinstance(value, str) else json.dumps(value)

    assert await ask("select id, route, took, code, late from requests", stream) == [
        {"route": None, "took": None, "late": None} | fields | {"code": as_text(fields.get("code"))}
        for fields in meant
    ]
    took = defaultdict(list)
    for fields in meant:
        took[fields.get("route")] += [fields["took"]] if "took" in fields else []
    query = (
        "select route, count(took) n, sum(took) total, quantile_cont(took, 0.95) p95 from requests group by 1"
    )
    assert {row.pop("route"): row for row in await ask(query, stream)} == {
        route: {
            "n": len(values),
            "total": sum(values),
            "p95": pytest.approx(
                quantiles(map(Decimal, values), n=20, method="inclusive")[-1], rel=Decimal("1e-12")
            ),
        }
        for route, values in took.items()
    }
    codes = await ask("select code, count(*) n from matches group by 1", stream, matching="route=/b took>100")
    matching = [fields for fields in meant if fields.get("route") == "/b" and fields.get("took", 0) > 100]
    assert {row["code"]: row["n"] for row in codes} == Counter(as_text(f.get("code")) for f in matching)


def _any_value(random, depth=0):
    kinds = ["int", "text", "bool", "null", "decimal"] + ["list", "object", "object"] * (depth < 3)
    match random.choice(kinds):
        case "list":
            return [_any_value(random, depth + 1) for _ in range(random.randrange(3))]
        case "object":
            return {key: _any_value(random, depth + 1) for key in random.sample("abc", random.randrange(3))}
        case kind:
            number = random.randrange(10**6)
            return {"int": number, "text": f"t{number}", "bool": True, "null": None, "decimal": number + 0.5}[
                kind
            ]


def _leaves(value, keys=()):
    """Each scalar with the keys that lead to it. A column may turn a number to text, or a value to a list."""
    if isinstance(value, dict):
        return [leaf for key in sorted(value) for leaf in _leaves(value[key], (*keys, key))]
    if isinstance(value, list):
        return [leaf for element in value for leaf in _leaves(element, keys)]
    return [] if value is None else [(keys, str(value).lower().removesuffix(".0"))]


@pytest.mark.parametrize("seed", range(4))
async def test_no_value_is_lost_however_the_types_mix(ask, stream_of, seed):
    random = Random(seed)
    values = [[{key: _any_value(random) for key in "xyz"} for _ in range(3 ** (seed + 1))] for _ in range(2)]
    streams = [stream_of(records_of(*half), name) for half, name in zip(values, "ab", strict=True)]
    rows = await ask("select x, y, z from records", *streams)
    assert list(map(_leaves, rows)) == list(map(_leaves, values[0] + values[1]))


@pytest.mark.parametrize("query", ["select o, l, n, n_2 from t", "select o, l, n, n_2 from (from t)"])
async def test_a_change_after_a_long_steady_run_is_noticed(ask, stream_of, query):
    """Steady batches are read by a decoder that is fitted to the earlier ones. The padding ends a batch."""
    steady = [{"o": {"a": 1}, "l": [{"b": 2.5}, None], "n": 3}, {"o": None, "l": None}, {"o": {}, "l": []}]
    changes = [
        {"o": {"a": 4, "late": 5}},
        {"l": [{"b": "six"}]},
        {"n": {"deep": 7}},
        {"N": 8},
        {"o": [9]},
        {"l": {"b": 2**70}},
        {"o": {'quo"te': 10}},
    ]
    values = [value for change in changes for value in (*steady, *steady, *steady, change, *steady[:2])]
    stream = stream_of(
        records_of(*({**value, "pad": "x" * 90_000} for value in values)), "t", block_records=3
    )
    rows = await ask(query, stream)
    assert [sorted(text for _, text in _leaves(row)) for row in rows] == [
        sorted(text for _, text in _leaves(value)) for value in values
    ]


NUMBERS = {
    "ids": (["9007199254740993", "-9223372036854775807"], "BIGINT"),
    "unsigned": (["18446744073709551615", "1"], "DECIMAL(20,0)"),
    "money": (["19.90", "0.1", "7", "1e3", "2.5E-2"], "DECIMAL(19,3)"),
    "fine": (["0.1234567890123456789012", "12345678901234.5"], "DECIMAL(36,22)"),
    "floats": (["0.30000000000000004", "1e-300"], "DOUBLE"),
    "giant": (["1" * 5000, "1e400"], "VARCHAR"),
}


async def test_numbers_keep_every_digit(ask, stream_of):
    contents = [f'{{"{name}":{text}}}' for name, (texts, _) in NUMBERS.items() for text in texts]
    stream = stream_of(records_of(*contents), "t")
    types = {row["column_name"]: row["column_type"] for row in await ask("describe t", stream)}
    rows = await ask("from t", stream)
    for name, (texts, kind) in NUMBERS.items():
        assert types[name] == kind
        assert [Decimal(row[name]) for row in rows if row[name] is not None] == list(map(Decimal, texts))
    assert "giant holds numbers of over 38 digits, so it is text." in ask.last.basis.notes
    assert await ask.column("select _row from t where unsigned = 18446744073709551615", stream) == [2]
    assert await ask.column("select _row from t where ids = 9007199254740992", stream) == []


async def test_a_percentile_of_decimals_is_not_cut_to_their_scale(ask, stream_of):
    stream = stream_of(records_of({"x": 1.1}, {"x": 1.2}), "t")
    query = "select median(x), percentile_cont(0.25) within group (order by x) q, median(_time) t from t"
    assert await ask(query, stream) == [
        {"median(x)": Decimal("1.15"), "q": Decimal("1.125"), "t": "2026-09-23T12:00:00.500Z"}
    ]


async def test_names_that_collide_are_told_apart_and_stated(ask, stream_of):
    content = {"id": 1, "ID": 2, "id_2": 3, "_time": 4, "status": 5, "": 6, 'a"b.c': 7, "o": {"K": 8, "k": 9}}
    stream = stream_of(records_of(content, headers={"Status": "header", "Event-Type": "paid"}), "t")
    query = """select id, id_3, id_2, _time_2, status, "h:status", _, "a""b.c", o.K, o.k_2,
        "event-type", "h:event-type" from t"""
    [row] = await ask(query, stream)
    assert list(row.values()) == [1, 2, 3, 4, 5, "header", 6, 7, 8, 9, "paid", "paid"]
    await ask("select id, status from t", stream)
    assert ask.last.basis.notes == [
        'The key "ID" is named ID_3, since its own name is taken.',
        'A header and a field are both named status, so the header is "h:status".',
    ]


async def test_one_odd_record_leaves_an_object_and_a_list_usable(ask, stream_of):
    usual = {"customer": {"city": "Porto"}, "items": [{"qty": 2}, {"qty": 3}], "tags": ["a", "b"]}
    stream = stream_of(records_of(usual, {"customer": "guest", "items": {"qty": 5}, "tags": "c"}), "t")
    assert await ask("select customer.city, customer._value v, customer from t", stream) == [
        {"city": "Porto", "v": None, "customer": {"city": "Porto"}},
        {"city": None, "v": "guest", "customer": "guest"},
    ]
    assert ask.last.basis.notes == [
        "customer is not always an object; its other values are in customer._value."
    ]
    assert await ask.column("select sum(item.qty) from t, unnest(items) u(item)", stream) == [10]
    assert await ask.column("select unnest(tags) from t", stream) == ["a", "b", "c"]


async def test_records_of_several_events_are_unnested(ask, stream_of):
    stream = stream_of(records_of({"ms": 1}, [{"ms": 2}, {"ms": 4}], '{"ms":8}\n{"ms":16}\n'), "t")
    assert await ask.column("select count(*) from t", stream) == [3]
    assert "from t, unnest(_events) t(event)" in ask.last.basis.notes[0]
    assert await ask.column("select sum(event.ms) from t, unnest(_events) u(event)", stream) == [31]


@pytest.mark.parametrize("width", [0, 400])
async def test_a_column_is_refused_if_lists_of_events_have_its_field_too(ask, stream_of, width):
    wide = {f"key{number}": 1 for number in range(width)}
    lone = {"s": 500, "n": 1, "user": {"id": 7, "city": "Faro"}}
    stream = stream_of(records_of(lone, [{"s": 500, "n": None, "user": {"id": 8}, **wide}], [1]), "t")
    assert len(await ask("from t", stream)) == 3
    refused = {
        "select count(*) from t where s = 500": "s",
        "select sum(t.s) from t where n = 1 or n is null": "s",
        "select count(*) from (from t) where user.id = 8": "user.id",
        "select event.s as s from t, unnest(_events) u(event) where s = 500": "s",
    }
    for query, field in refused.items():
        with pytest.raises(SqlError, match="Some records are lists of events") as refusal:
            await ask(query, stream)
        assert f"Write event.{field}, with: from t, unnest(_events) t(event)" in refusal.value.advice
    answered = {
        "select count(*) from t, unnest(_events) t(event) where event.s = 500": 2,
        "select sum(s) from (select event.s as s from t, unnest(_events) u(event))": 1000,
        "select count(*) as s from t order by s": 3,
        "select count(*) from t where n = 1 and user.city = 'Faro'": 1,
    }
    for query, number in answered.items():
        assert await ask.column(query, stream) == [number]


async def test_own_columns_and_content_of_every_kind(ask, stream_of):
    contents = [
        b'{"a":"\\ud800","a2":1,"a2":2}',
        b"",
        b"\xff\x00",
        b'{"a":"cut',
        b"7",
        gzip.compress(b"x" * 99)[:-9],
    ]
    records = [*records_of(*contents, headers={"K": "v"}), Record(0, b"{}"), Record(2**62, b"{}")]
    stream = stream_of(records, "t")
    rows = await ask("select _time, _stream, _row, _size, _headers, _content, a, a2 from t", stream)
    assert rows[0] == {
        "_time": "2026-09-23T12:00:00.000Z",
        "_stream": "t",
        "_row": 0,
        "_size": len(contents[0]),
        "_headers": {"K": "v"},
        "_content": contents[0].decode(),
        "a": "\\ud800",
        "a2": 2,
    }
    assert [row["_content"] for row in rows[1:5]] == ["", "\\xff\0", '{"a":"cut', "7"]
    assert [row["_time"] for row in rows[-2:]] == [None, None]
    assert ask.last.basis.undecoded.startswith("1 record could not be fully decoded")


async def test_star_has_the_content_of_text_but_not_of_json(ask, stream_of):
    [row] = await ask("from t", stream_of(records_of({"a": 1}), "t"))
    assert list(row) == ["_time", "a", "_stream", "_row", "_size"]
    [row] = await ask("from t", stream_of(records_of("disk full on a=1"), "t"))
    assert (row["a"], row["_content"]) == (1, "disk full on a=1")


async def test_too_many_keys_or_levels_lose_nothing(ask, stream_of):
    deep = {"n": 1}
    for _ in range(40):
        deep = {"n": deep}
    contents = [
        {"counts": {f"u{number}": number}, f"k{number}": number, "deep": deep} for number in range(1100)
    ]
    stream = stream_of(records_of(*contents[:100]), "t")
    assert (await ask("from t", stream))[7]["counts"]["u7"] == 7
    add(stream.capture, records_of(*contents[100:], start=100))
    query = "select max(k5) a, max(k1099) b, max(counts->>'u7') c, any_value(deep) d from t"
    assert await ask(query, stream) == [{"a": 5, "b": 1099, "c": "7", "d": deep}]
    [row] = await ask("select * from t where k9 = 9", stream)
    assert list(row) == ["_time", "k9", "_stream", "_row", "_size"]
    assert "so * has only those that you name" in ask.last.basis.notes[-1]


async def test_only_new_records_are_loaded_and_dropped_ones_go(ask, stream_of):
    stream = stream_of(
        records_of(*({"n": number, "m": 1} for number in range(5000))), "t", block_records=1000
    )
    assert await ask.column("select sum(n) from t", stream) == [sum(range(5000))]
    await ask.database.load(sql_tables([stream]), lambda done, total: None)
    assert await ask.column("select sum(m) from t", stream) == [5000]
    assert ask.loaded == 0
    stream.capture.drop_oldest()
    add(stream.capture, records_of({"n": "x"}, start=5000))
    assert await ask.column("select n from t", stream) == ["x"]
    assert ask.loaded == 1
    assert (
        ask.last.basis.coverage == "Covers 1 record of t, from 2026-09-23T13:23:20Z to 2026-09-23T13:23:20Z."
    )


async def test_large_records_are_answered_from_a_file_of_their_own(ask, stream_of):
    stream = stream_of(records_of(*({"n": number, "text": "x" * 200_000} for number in range(5))), "t")
    rows = await ask(
        "select text, sum(n) over (order by n) s from t order by n desc", stream, with_origins=True
    )
    assert [(len(row["text"]), row["s"]) for row in rows] == [(200_000, s) for s in (10, 6, 3, 1, 0)]
    assert await ask.last.origin(1) == ("t", 3)


async def test_a_change_of_decoding_is_seen(ask, stream_of):
    stream = stream_of([Record(START_MS, b'{"body":"{\\"n\\":5}"}')], "t")
    assert await ask.column("select body from t", stream) == ['{"n":5}']
    stream.decoding = type(stream.decoding)(unwrap=(("body",),))
    assert await ask.column("select body.n from t", stream) == [5]


@pytest.mark.parametrize(
    "query",
    [
        "select t from t",
        "select columns('o|b') from t",
        "select #2, #3 from t",
        "select o.city.upper(), o['zip'] from t",
        "select count(*) from t natural join (select 9 as b)",
        "select count(*) from t join t u using (o)",
        "select x.zip from (select o as x from t)",
        "select q.city from t as r(p, q)",
        "select count(*) from t where exists (from t u where u.o.zip = t.b)",
        "with t as (from t where b = 2) select o.city from t",
    ],
)
async def test_a_query_that_loads_only_its_columns_gives_the_same_answer(ask, stream_of, query):
    records = records_of({"o": {"city": "a", "zip": 2}, "b": 2}, {"o": {"city": "a", "zip": 3}, "b": 4})
    found = await ask(query, stream_of(records, "t"))
    # A `*` anywhere in the query makes every column be loaded and built.
    whole = await ask(f"with unused as (from t) from ({query})", stream_of(records, "t"))
    assert [list(row.values()) for row in found] == [list(row.values()) for row in whole] != []
