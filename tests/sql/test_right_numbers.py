"""Through the real command, SQL gives the value that a filter would, or refuses."""

import json
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest
from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2

from k2tui.capture import encode_lines
from tests.sql.conftest import records_of


@pytest.fixture
def sql(call, tmp_path):
    """`sql(query, records)` runs the command on the table `t`. Its `values` are the rows, as lists."""

    def sql(query, records=(), *options, **more):
        (tmp_path / "t.ndjson").write_bytes(encode_lines(records or records_of({})))
        done = call("sql", query, "--file", "t.ndjson", "--json", *options, **more)
        rows = [json.loads(line, parse_float=Decimal) for line in done.out.splitlines()]
        return done.status, [list(row.values()) for row in rows], done.err

    return sql


def test_decimals_of_different_scales_are_combined_exactly(sql):
    records = records_of({"amount": 19.9, "rate": 1.0849, "foreign_sale": True})
    query = """select case when foreign_sale then amount * rate else amount end, coalesce(rate, amount) from t
        union all select sum(amount), coalesce(sum(amount * rate), sum(amount)) from t"""
    status, rows, _ = sql(query, records)
    assert (status, rows) == (
        0,
        [[Decimal("21.58951"), Decimal("1.0849")], [Decimal("19.9"), Decimal("21.58951")]],
    )


PRICES = [
    *records_of({"price": "9.50", "took": "950ms"}, headers={"size": "94"}),
    *records_of({"price": "120.00", "took": "1.5s"}, headers={"size": "1000"}),
    *records_of({"price": "0.30", "took": "2m"}, headers={"size": "5"}),
]


@pytest.mark.parametrize(
    ("query", "column", "cast", "expected"),
    [
        ("select max({}) from t", "price", "decimal(19,2)", [120]),
        ("select count(*) from t where {} = 0", "price", "decimal(19,2)", [0]),
        ("select median({}) from t", "size", "bigint", [94]),
        ("select _row from t order by {}", "took", "interval", [0, 1, 2]),
    ],
)
def test_numbers_in_text_are_refused_with_the_cast_that_works(sql, query, column, cast, expected):
    advised = f"try_cast({column} as {cast})"
    status, rows, said = sql(query.format(column), PRICES)
    assert (status, rows) == (2, [])
    assert advised in said
    assert sql(query.format(advised), PRICES)[1] == [[value] for value in expected]


@pytest.mark.parametrize(
    ("times", "bound"),
    [
        (["2026-01-01T10:00:00+02:00", "2026-01-01T09:00:00+00:00"], "2026-01-01T08:30:00+00:00"),
        (["2026-01-01T08:00:00Z", "2026-01-01T09:00:00Z"], "2026-01-01 08:30"),
    ],
)
def test_times_in_text_are_compared_as_the_filter_does_or_refused(sql, times, bound):
    records = records_of(*({"due": time} for time in times))
    status, _, said = sql(f"select _row from t where due > '{bound}'", records)
    assert status == 2
    assert "try_cast(due as timestamptz)" in said
    assert sql(f"select _row from t where try_cast(due as timestamptz) > '{bound}'", records)[1] == [[1]]


def test_protobufs_integers_and_avros_decimals_are_numbers(sql, tmp_path):
    files = descriptor_pb2.FileDescriptorSet()
    for module in (any_pb2, wrappers_pb2):
        module.DESCRIPTOR.CopyToProto(files.file.add())
    needed = [file.name for file in files.file]
    file = files.file.add(name="o.proto", syntax="proto3", dependency=needed)
    order, kinds = file.message_type.add(name="Order"), descriptor_pb2.FieldDescriptorProto
    order.field.add(name="cents", number=1, type=kinds.TYPE_INT64)
    order.field.add(name="ids", number=2, type=kinds.TYPE_UINT64, label=kinds.LABEL_REPEATED)
    order.field.add(name="tip", number=3, type_name=".google.protobuf.Int64Value")
    order.field.add(name="earlier", number=4, type_name=".google.protobuf.Any")
    order.field.add(name="code", number=5, type=kinds.TYPE_STRING)
    (tmp_path / "o.desc").write_bytes(files.SerializeToString())
    pool = descriptor_pool.DescriptorPool()
    for file in files.file:
        pool.Add(file)
    make = message_factory.GetMessageClass(pool.FindMessageTypeByName("Order"))
    orders = [make(cents=n, ids=[2**64 - n], tip={"value": n}, code="7") for n in (94, 1000)]
    orders[0].earlier.Pack(orders[1])
    query = "select max(cents), max(ids[1]), sum(tip), max(earlier.cents), max(code) from t"
    records = records_of(*(order.SerializeToString() for order in orders))
    rows = sql(query, records, "--decode", "protobuf", "--schema", "o.desc")[1]
    assert rows == [[1000, 2**64 - 94, 1094, 1000, "7"]]

    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    schema = {"type": "record", "name": "Order", "fields": [{"name": "price", "type": money}]}
    (tmp_path / "o.avsc").write_text(json.dumps(schema))
    written = [BytesIO(), BytesIO()]
    for output, price in zip(written, ("9.50", "120.00"), strict=True):
        fastavro.schemaless_writer(output, schema, {"price": Decimal(price)})
    records = records_of(*(output.getvalue() for output in written))
    rows = sql("select max(price), sum(price) from t", records, "--decode", "avro", "--schema", "o.avsc")[1]
    assert rows == [[120, Decimal("129.5")]]


def test_the_named_paths_of_a_wide_object_are_typed(sql):
    payloads = [{f"k{n}": n, "size": 94, "x": None, "action": "closed"} for n in range(400)]
    payloads[7] |= {"size": 1000, "x": 1, "action": "opened"}
    records = records_of(*({"payload": payload} for payload in payloads))
    query = """select max(payload.size), count(*) filter (payload.x is not null),
        any_value(payload) filter (payload.action = 'opened') from t"""
    assert sql(query, records)[1] == [[1000, 1, payloads[7]]]


def test_a_name_that_stands_for_two_columns_is_refused_with_both(sql):
    records = records_of({"http.status": 500, "UserId": "a"}, {"http": {"status": 500}, "userId": "b"})
    for name in ("http.status", '"http.status"'):
        status, _, said = sql(f"select count(*) from t where {name} = 500", records)
        assert status == 2
        assert "have http.status" in said
        assert 'have "http.status"' in said
    status, _, said = sql("""select count(*) from t where "userId" = 'b'""", records)
    assert status == 2
    assert 'Write UserId for "UserId", or userId_2 for "userId".' in said
    query = """select UserId, userId_2 from t where coalesce(http.status, "http.status") = 500"""
    assert sql(query, records)[1] == [["a", None], [None, "b"]]


def test_a_condition_is_refused_if_a_header_of_that_name_has_another_value(sql):
    records = records_of({"s": 200, "price": 1.5}, headers={"s": "500", "price": "1.50"})
    status, _, said = sql("select count(*) from t where s in (500, 503)", records)
    assert status == 2
    assert 'Write ".s" for the field, and "h:s" for the header.' in said
    assert sql('select s from t where ".s" = 200 and price = 1.5', records)[1] == [[200]]


def test_a_field_named_like_its_table_is_not_taken_for_the_table(sql):
    status, _, said = sql("select t.x from t", records_of({"t.x": 1}, {"t": {"x": 2}}))
    assert status == 2
    assert 'coalesce(t.x, "t.x")' in said


def test_a_local_time_has_no_zone_and_duckdb_says_where_a_statement_ends(sql):
    query = """select max(_time at time zone 'Asia/Tokyo'), max(_time), _size.median(), max($$é;b$$), E'\\';'
        from t where m = $$a;b$$; /* ; /* ; */ ; */"""
    assert sql(query, records_of({"m": "a;b"}, {"m": "a b"}))[1] == [
        ["2026-09-23T21:00:00.000", "2026-09-23T12:00:00.000Z", 12, "é;b", "';"]
    ]
    status, _, said = sql("select at from t")
    assert status == 2
    assert 'write "at"' in said


@pytest.mark.parametrize(
    "query",
    [
        "select md5(a.range || 'x' || b.range) m from range(100000) a, range(100000) b order by m",
        "select md5(range::varchar) from range(1000000000)",
    ],
)
def test_spill_and_rows_stop_at_the_capture_limit(sql, query):
    status, rows, said = sql(query, env={"K2TUI_CAPTURE_LIMIT": "10MB"})
    assert (status, rows) == (1, [])
    assert "capture limit of 10" in said


def test_memory_that_duckdb_does_not_count_is_capped(sql):
    records = records_of(*({"order_id": 480_000 + number} for number in range(2000)))
    status, rows, said = sql("select sum(len(range(order_id))) from t", records)
    assert (status, rows) == (1, [])
    assert "needs more than 1" in said
    assert "GB of memory" in said


def test_duckdb_is_held_to_its_own_smaller_limit(sql):
    """That limit is what makes a sort spill. This list cannot, and would fit within the worker's cap."""
    status, rows, said = sql("select len(list(range)) from range(30000000)")
    assert (status, rows) == (1, [])
    assert "needs more than 350" in said
