"""What a query may do, what its errors say, and where its rows lead."""

import asyncio
import socket

import pytest

from k2tui.errors import SqlError
from k2tui.filters import EVERYTHING, Field
from k2tui.query.sql.completion import complete_sql
from k2tui.query.sql.questions import measure_sql, ready_questions
from k2tui.query.sql.sandbox import sandbox
from k2tui.query.sql.tables import SqlTable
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
        ("select customer.city, count(*) from orders group by all order by 2", '.customer.city="Malmö"'),
        (
            'select "event-type" e, order_id from orders o group by e, 2 order by 2',
            'h:event-type="made" .order_id=0',
        ),
        (
            "select time_bucket(interval 2 seconds, _time) t, count(*) from orders group by t order by t",
            "since:2026-09-23T12:00:00Z until:2026-09-23T12:00:02Z",
        ),
        ("select currency, sum(amount) from orders where amount > 2 group by 1 order by 1", [3, 5]),
        ("select lower(currency) c, count(*) from orders group by c order by c", [1, 3, 5]),
        ("select count(*) from orders where order_id < 2", [0, 1]),
        ("select count(*) from orders anti join payments p on p.order.id = order_id", [3, 5]),
        ("select count(*) from orders group by currency", None),
        ("select amount from orders union all select 1", None),
    ],
)
async def test_a_row_leads_to_its_record_to_a_filter_or_to_a_query(ask, shop, query, origin):
    await ask(query, *shop, with_origins=True)
    found = await ask.last.origin(0)
    if isinstance(origin, str):
        assert found.table == "orders"
        assert found.as_filter(ask.database.columns(SqlTable(shop[:1])), EVERYTHING) == origin
    elif isinstance(origin, list):
        assert not found.table
        assert [row["_row"] for row in await ask(found.query, *shop)] == origin
    else:
        assert found == origin


async def test_a_chart_has_a_line_for_each_measure_or_split(ask, shop):
    await ask(
        "select time_bucket(interval 4 seconds, _time), currency, count(*) from orders group by all", *shop
    )
    points = [(START_MS, 2, 2), (START_MS + 4000, 1, 1)]
    assert (await ask.last.chart()).series == {"EUR": points, "USD": points}
    await ask("select _time, order_id, amount from orders", *shop, with_origins=True)
    assert list((await ask.last.chart()).series) == ["order_id", "amount"]


async def test_the_queries_that_k2tui_writes_all_run(ask, shop):
    await ask("from records", *shop)
    tables = {stream.name: ask.database.columns(SqlTable([stream])) for stream in shop}
    answers = {each.title: await ask(each.sql, *shop) for each in ready_questions(tables, "orders", 6000)}
    assert [row["order_id"] for row in answers["order_id in orders, but never in payments"]] == [3, 5]
    assert [(row["currency"], row["sum"]) for row in answers["Sum of amount by currency"]] == [
        ("EUR", 10.5),
        ("USD", 7.5),
    ]
    assert answers["Duplicates of order_id"] == []
    query = measure_sql(
        Field.parse(".items[].qty"), "orders", 60_000, Field.parse("h:event-type"), ["count", "p50", "sum"]
    )
    assert await ask(query, *shop) == [
        {"time": "2026-09-23T12:00:00.000Z", "split": "made", "count": 12, "p50": 1, "sum": 21}
    ]

    def first(text):
        found = complete_sql(text.replace("|", ""), text.index("|"), tables, "orders")
        return [each.text for each in found.suggestions[:1]]

    assert first("select am|") == ["amount"]
    assert first("select cit|") == ["customer.city"]
    assert first("select ev|") == ['"event-type"']
    assert first("select 1 from p|") == ["payments"]
    assert first("select p.order.| from payments p") == ["id"]
    assert first("select amount fr|") == ["from"]
    assert first("select i.q| from orders, unnest(items) t(i)") == ["qty"]
    assert first("select quan|") == ["quantile_cont("]
    assert first("select 'am|") == []
