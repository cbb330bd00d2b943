"""What a query may do, what its errors say, and where its rows lead."""

import asyncio
import socket

import pytest

from k2tui.errors import SqlError, UsageError
from k2tui.query.sql.charting import SqlPoint
from k2tui.query.sql.completion import complete_sql
from k2tui.query.sql.sandbox import sandbox
from k2tui.query.sql.tables import SqlTable
from k2tui.query.sql.templates import sql_templates
from tests.sql.conftest import records_of
from tests.support.captures import START_MS

ORDERS = [
    {"order_id": number, "amount": number + 0.5, "currency": "EUR" if number % 2 else "USD"}
    | {"customer": {"city": "Porto" if number < 4 else "Malmö"}, "items": [{"qty": 1}, {"qty": number}]}
    for number in range(6)
]


@pytest.fixture
def shop(stream_of):
    payments = [{"order": {"id": str(number)}} for number in (0, 1, 2, 2, 4)]
    return stream_of(records_of(*ORDERS, headers={"event-type": "made"}), "orders"), stream_of(
        records_of(*payments), "payments"
    )


@pytest.mark.parametrize(
    "query",
    [
        "copy orders to '{new}'",
        "with c as (copy orders to '{new}') select 1",
        "select 1; copy orders to '{new}'",
        "attach '{new}'",
        "from read_text('{old}')",
        "select (select count(*) from read_csv('{old}'))",
        "from '{old}'",
        "from query('from read_text(''{old}'')')",
        "with d as (delete from orders returning *) from d",
        "set memory_limit = '9GB'",
        "create table t as select 1",
    ],
)
async def test_only_a_select_of_the_tables_is_run(ask, shop, tmp_path, query):
    (tmp_path / "old.csv").write_text("private\n")
    with pytest.raises(SqlError, match=r"Only a SELECT|cannot read or write a file|There is no table"):
        await ask(query.format(old=tmp_path / "old.csv", new=tmp_path / "new.csv"), *shop)
    assert [path.name for path in tmp_path.iterdir()] == ["old.csv"]


def test_the_connection_itself_refuses_files_and_the_network(tmp_path):
    """The second guard, which would hold if the check of the statement missed something."""
    (tmp_path / "old.csv").write_text("private\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for query in (
            f"from read_text('{tmp_path}/old.csv')",
            f"copy (select 1) to '{tmp_path}/new.csv'",
            f"from read_csv('http://127.0.0.1:{server.getsockname()[1]}/a.csv')",
            "set enable_external_access = true",
        ):
            with (
                pytest.raises(SqlError, match=r"cannot read or write a file|locked"),
                sandbox() as connection,
            ):
                connection.execute(query)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert not (tmp_path / "new.csv").exists()


@pytest.mark.parametrize(
    ("query", "place", "advice"),
    [
        ("select 'é', amont from orders", "amont", "Did you mean amount?"),
        ("select city from orders", "city", "Did you mean customer.city?"),
        ("select customer.cty from orders", "cty", "Did you mean customer.city?"),
        ("select items.qty from orders", "qty", "Did you mean unnest(items).qty?"),
        ("select event-type from orders", "event", 'Did you mean "event-type"?'),
        ('from orders where currency = "EUR"', '"EUR"', "single quotes"),
        ("select 1 from ordrs", "ordrs", "Did you mean orders?"),
        ("select 1\nfrom orders were x", "x", ""),
        ("select currency::int from orders", "::int", ""),
        ("select 1; select 2", ";", "WITH"),
        ("select 1\0; select 2", "\0", "chr()"),
    ],
)
async def test_an_error_points_at_its_place(ask, shop, query, place, advice):
    with pytest.raises(SqlError) as raised:
        await ask(query, *shop, with_origins=place == "::int")
    assert query[slice(*raised.value.span)].endswith(place)
    assert advice in raised.value.advice


async def test_times_in_text_need_no_cast_while_they_have_one_layout(ask, stream_of):
    contents = [{"a": f"2026-01-01T0{n}:00:00+02:00", "b": f"2026-01-01T09:00:00{'.5' * n}Z"} for n in (1, 0)]
    stream = stream_of(records_of(*contents, headers={"status": "200"}), "t")
    query = "select min(a), max(coalesce(status, '100')) from t where a < '2026-01-01T05:00:00+02:00'"
    assert await ask.column(query, stream) == ["2026-01-01T00:00:00+02:00"]
    with pytest.raises(SqlError, match="b holds times as text"):
        await ask("select max(b) from t", stream)


async def test_order_by_all_reads_only_the_selected_columns(ask, stream_of):
    stream = stream_of(records_of({"n": 2, "mixed": 1}, {"n": 1, "mixed": "n/a"}), "t")
    assert await ask.column("select n from t order by all", stream) == [1, 2]
    assert ask.last.basis.notes == []
    assert await ask.column("select _row from t order by columns('^n')", stream) == [1, 0]
    assert "mixed" in (await ask("from t order by all", stream))[0]
    assert "mixed" in (await ask("select columns(*) from t order by all", stream))[0]


async def test_a_sum_of_a_mixed_field_says_why_it_cannot_be(ask, stream_of):
    with pytest.raises(
        SqlError, match=r"x holds numbers and strings, so it is text\. For sums, use try_cast"
    ):
        await ask("select sum(x) from t", stream_of(records_of({"x": 1}, {"x": "n/a"}), "t"))


async def test_values_that_json_lacks_are_not_null(ask):
    query = (
        "select 'nan'::double a, ['-inf'::double] b, interval 1 month c, date '2026-01-02' d, 1 a, (1, 'x') e"
    )
    assert await ask(query) == [
        {"a": "NaN", "b": ["-Infinity"], "c": "1 month", "d": "2026-01-02", "a_2": 1, "e": [1, "x"]}
    ]


async def test_a_column_without_an_alias_is_named_as_it_was_typed(ask, shop):
    query = """with o as (select 1, 2) select distinct customer.city, time_bucket(interval 1 day,\n _time),
        [1, 2][1] is distinct from 3, count(*), count(*) as n -- why
        from orders group by all"""
    assert list((await ask(query, *shop))[0]) == [
        "city",
        "time_bucket(interval 1 day, _time)",
        "[1, 2][1] is distinct from 3",
        "count(*)",
        "n",
    ]


async def test_a_cancelled_query_stops_and_the_next_runs(ask, shop):
    await ask("select count(*) from orders", *shop)
    endless = asyncio.create_task(
        ask("select count(*) from orders, range(1000000000000000) r(n) where n % 7 = _row", *shop)
    )
    assert not (await asyncio.wait([endless], timeout=0.3))[0]
    endless.cancel()
    assert await ask.column("select count(*) from orders", *shop) == [6]
    assert ask.loaded == 0


async def test_a_stream_does_not_hide_the_table_of_all_records_or_of_the_matches(ask, stream_of):
    records, matches = stream_of(records_of({"n": 1}), "Records"), stream_of(records_of({"n": 2}), "matches")
    assert await ask.column("select n from records", records) == [1]
    assert ask.last.basis.notes == []
    assert await ask.column("select n from records", records, matches) == [1, 2]
    assert ask.last.basis.notes == ["The stream Records is the table Records_2, since its own name is taken."]
    assert await ask.column("select n from matches", records, matches, matching="n=1") == [1]
    assert await ask.column("select a.n + b.n from records_2 a, matches_2 b", records, matches) == [3]


async def test_rows_keep_their_order_across_pages(ask):
    assert await ask.column("select n from range(5000) r(n) order by hash(n) % 2, -n") != list(range(5000))
    assert await ask.column("select n as rowid from range(5000) r(n) order by -n") == list(range(5000))[::-1]


@pytest.mark.parametrize(
    ("query", "origin"),
    [
        ("select amount from orders order by amount desc", ("orders", 5)),
        (
            "select order_id from orders o where not exists (from payments p where p.order.id = o.order_id)",
            ("orders", 3),
        ),
        ("from (select _stream, _row from records) where _stream = 'payments'", ("payments", 0)),
        ("select count(*) from orders group by currency", None),
        ("select amount from orders union all select 1", None),
    ],
)
async def test_a_row_leads_to_its_record(ask, shop, query, origin):
    await ask(query, *shop, with_origins=True)
    assert await ask.last.origin(0) == origin


@pytest.mark.parametrize(
    ("query", "table", "rows"),
    [
        ("select customer.city c, count(*) amount from orders where amount > 5 group by 1", "orders", [4, 5]),
        ("select order_id from orders anti join payments p on p.order.id = order_id", "orders", [3, 5]),
        ("select p.order.id from orders, payments p where p.order.id = '2'", "payments", [2, 3]),
        ("select item.qty from orders, unnest(items) t(item) where item.qty > 3", "orders", [4, 5]),
        ("select v from odd where _row in (0, 2)", "odd", [0, 2, 3]),
        ("select mixed from odd where _row < 3", "odd", [0, 1, 2]),
        ("select tag from odd limit 1", "odd", [0, 1, 2, 3]),
    ],
)
async def test_a_columns_values_become_a_filter_for_just_their_records(
    ask, shop, stream_of, query, table, rows
):
    contents = (
        {"v": "2.10", "mixed": 7},
        {"v": "2.1", "mixed": 'a "*'},
        {"mixed": True},
        {"v": None, "mixed": "a"},
    )
    streams = {stream.name: stream for stream in shop}
    streams["odd"] = stream_of(records_of(*contents, headers={"Tag": "x y"}), "odd")
    await ask(query, *streams.values())
    [column] = ask.last.field_columns()
    term = await ask.last.values_term(column)
    assert column.table == table
    assert await ask.column("select _row from matches", streams[table], matching=term) == rows


async def test_too_many_values_for_a_filter_are_refused(ask, stream_of):
    await ask("select id from t", stream_of(records_of(*({"id": n} for n in range(7000))), "t"))
    with pytest.raises(UsageError, match="too many values"):
        await ask.last.values_term(ask.last.field_columns()[0])


async def test_a_chart_has_a_series_for_each_measure_or_split(ask, shop):
    await ask(
        "select time_bucket(interval 4 seconds, _time), currency, count(*) from orders group by all", *shop
    )
    points = [SqlPoint(START_MS, 2, 1), SqlPoint(START_MS + 4000, 1, 1)]
    assert (await ask.last.chart()).series == {"EUR": points, "USD": points}
    await ask("select _time, order_id, amount from orders", *shop, with_origins=True)
    assert list((await ask.last.chart()).series) == ["order_id", "amount"]


async def columns_of(ask, *streams):
    await ask("from records", *streams)
    return {stream.name: ask.database.columns(SqlTable([stream])) for stream in streams}


async def test_the_templates_use_the_ids_that_streams_share(ask, shop):
    tables = await columns_of(ask, *reversed(shop))
    templates = sql_templates("payments", tables["payments"], tables)
    unpaid, waits, duplicates, hours = [await ask(template.sql, *shop) for template in templates]
    assert templates[0].title.endswith("order_id in orders, but never in payments")
    assert [row["order_id"] for row in unpaid] == [3, 5]
    assert {row["order_id"]: row["seconds"] for row in waits} == {0: 0, 1: 0, 2: 0, 4: 0}
    assert [(row["id"], row["copies"]) for row in duplicates] == [("2", 2)]
    assert [(row["this_hour"], row["yesterday"]) for row in hours] == [(5, None)]


async def test_the_templates_of_one_stream_follow_its_own_id(ask, stream_of):
    day = 86_400
    jobs = {0: "a", 3600: "b", 3610: "b", 3620: "c", day + 3630: "c"}  # by the second
    records = [records_of({"job": {"id": job}, "start": 1}, start=second)[0] for second, job in jobs.items()]
    stream = stream_of(records, "work")
    tables = await columns_of(ask, stream)
    templates = sql_templates("work", tables["work"], tables)
    unfinished, lengths, _, hours = [await ask(template.sql, stream) for template in templates]
    assert [row["id"] for row in unfinished] == ["a"]
    assert lengths == [{"id": "c", "seconds": day + 10}, {"id": "b", "seconds": 10}]
    assert hours == [{"time": "2026-09-24T13:00:00.000Z", "this_hour": 1, "yesterday": 3}]


async def test_names_are_completed(ask, shop):
    tables = await columns_of(ask, *shop)

    def first(text):
        found = complete_sql(text.replace("|", ""), text.index("|"), tables, "orders")
        return [suggestion.text for suggestion in found.suggestions[:1]]

    assert first("select am|") == ["amount"]
    assert first("select cit|") == ["customer.city"]
    assert first("select ev|") == ['"event-type"']
    assert first("select 1 from p|") == ["payments"]
    assert first("select p.order.| from payments p") == ["id"]
    assert first("select amount fr|") == ["from"]
    assert first("select i.q| from orders, unnest(items) t(i)") == ["qty"]
    assert first("select quan|") == ["quantile_cont("]
    assert first("select 'am|") == []
