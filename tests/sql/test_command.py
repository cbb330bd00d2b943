"""`k2tui sql`, on a local K2 and on files."""

import gzip
import json
import subprocess
import sys

import duckdb
import pytest

from k2tui.capture import encode_lines
from tests.sql.conftest import records_of

UNPAID = "select order_id from orders o where not exists (from payments p where p.order.id = o.order_id)"


@pytest.fixture
def shop(k2):
    now = k2.now_ms()
    orders = [b'{"order_id":%d,"amount":%d.10,"note":"=1+%d\\u001b"}' % (n, n, n) for n in range(1, 5)]
    k2.add_stream("orders").append([(now - (4 - n) * 3_600_000, order, {}) for n, order in enumerate(orders)])
    k2.add_stream("payments").append([(now - 1000, b'{"order":{"id":%d}}' % n, {}) for n in (1, 3)])
    k2.add_stream("other")


def test_it_reads_the_streams_that_the_query_names(k2, call, shop):
    done = call("sql", UNPAID, "--json")
    assert (done.status, done.objects) == (0, [{"order_id": 2}, {"order_id": 4}])
    assert done.err.startswith("Covers 6 records of orders")
    assert done.err.endswith(", no known gaps.\n")
    assert k2.streams["other"].names() == []


def test_a_table_has_exact_numbers_and_safe_text(call, shop):
    query = "select max(note) as note, sum(amount), avg(order_id / 10) a, null as n from records"
    done = call("sql", query, "-s", "orders", "--since", "200m", "-f", "amount<4")
    assert done.out.splitlines() == ["note      sum(amount)     a  n", "=1+3\\x1b         5.20  0.25  NULL"]


def test_csv_and_parquet_from_files(call, spawn, tmp_path):
    records = records_of({"id": 2**64, "note": "=cmd"}, {"id": 1})
    (tmp_path / "a.ndjson.gz").write_bytes(gzip.compress(encode_lines(records)))
    (tmp_path / "b.log").write_bytes(b"\xef\xbb\xbfid=2 note=x\r\n\r\n")
    files = "--file", "a.ndjson.gz", "--file", "b.log"
    done = call("sql", "select _stream, id, note from records", *files, "-o", "csv")
    assert done.out.splitlines() == [
        '"_stream","id","note"',
        '"a","18446744073709551616","\'=cmd"',
        '"a","1",""',
        '"b","2","x"',
    ]
    done = spawn("sql", "select sum(_row) + 18446744073709551616 s from a", *files, "-o", "parquet").finish()
    (tmp_path / "out.parquet").write_bytes(done.stdout)
    with duckdb.connect() as connection:
        assert connection.read_parquet(str(tmp_path / "out.parquet")).fetchall() == [(2**64 + 1,)]


def test_a_wrong_query_is_shown_before_anything_is_read(k2, call, shop):
    done = call("sql", "select 1\nfrom orders wher x")
    assert (done.status, done.out) == (2, "")
    assert "  from orders wher x\n                   ^\n" in done.err
    assert not k2.audit.touched


def test_records_alone_needs_a_stream(call):
    done = call("sql", "select count(*) from records")
    assert done.status == 2
    assert "-s, --all-streams or --file" in done.err


def test_now_is_by_the_clock_of_k2(k2, call):
    k2.advance(3 * 3600)
    k2.add_stream("orders").append([(k2.now_ms() - age, b"{}", {}) for age in (7_200_000, 1000)])
    done = call("sql", "select count(*) n from orders where _time > now() - interval 1 hour", "--json")
    assert done.objects == [{"n": 1}]


def test_an_answer_that_lacks_a_stream_says_so_and_exits_1(k2, call, shop):
    for number in range(100):
        k2.streams["payments"].subscribe(f"consumer-{number}")
    done = call("sql", "select count(*) n from records", "-s", "orders", "-s", "payments", "--json")
    assert (done.status, done.objects) == (1, [{"n": 4}])
    assert "no known gaps" not in done.err
    assert "payments" in done.err.partition("Covers")[2].partition("\n")[2]


def test_a_damaged_file_gives_no_answer(call, tmp_path):
    line = json.loads(encode_lines(records_of({"n": 1})))
    (tmp_path / "cut.ndjson").write_text(json.dumps(line) + '\n{"timestamp_ms":')
    done = call("sql", "select count(*) from cut", "--file", "cut.ndjson")
    assert (done.status, done.out) == (1, "")
    assert "line 2" in done.err


def test_duckdb_stays_out_of_the_main_process():
    script = "import sys, k2tui.cli.sql; sys.exit('duckdb' in sys.modules or 'nanoarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
