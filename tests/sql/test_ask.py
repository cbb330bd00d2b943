"""SQL with no user interface."""

import asyncio
from decimal import Decimal

import nanoarrow

from k2tui.capture import encode_lines
from k2tui.query.sql.ask import ask_sql
from tests.sql.conftest import records_of
from tests.support.captures import filter_of

RECORDS = records_of(*(f'{{"id":{2**64 + n},"amount":{n}.10,"o":{{"tags":["a"]}}}}' for n in range(100)))
QUERY = "select _time, id, amount, o, _row as id from t order by amount desc"


def arrow_rows(result):
    return list(nanoarrow.ArrayStream(result).iter_py())


def test_rows_are_what_the_command_prints(call, database, stream_of, tmp_path):
    (tmp_path / "t.ndjson").write_bytes(encode_lines(RECORDS))
    printed = call("sql", QUERY, "--file", "t.ndjson", "-f", "amount>10", "--json").objects
    result = asyncio.run(ask_sql(database, [stream_of(RECORDS, "t")], QUERY, filter_of("amount>10")))
    assert result.rows == printed
    assert result.columns == ["_time", "id", "amount", "o", "id_2"] == list(printed[0])
    assert (result.total, result.complete, result.caveats) == (90, True, [])


async def test_arrow_has_exact_numbers_and_a_limit_is_stated(database, stream_of):
    query = "select id, amount, o from t order by amount desc"
    result = await ask_sql(database, [stream_of(RECORDS, "t")], query, limit=45)
    assert (len(result.rows), result.total, result.complete) == (45, 100, False)
    assert result.caveats == ["This is the first 45 of 100 rows."]
    assert arrow_rows(result)[0] == {"id": 2**64 + 99, "amount": Decimal("99.10"), "o": {"tags": ["a"]}}
    assert len(arrow_rows(result)) == 45

    empty = await ask_sql(database, [], "select 1 as n where false")
    assert (empty.columns, empty.rows, arrow_rows(empty), empty.complete) == (["n"], [], [], True)
