"""`k2tui.read`, as a script, a test suite or a notebook uses it."""

import gc
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

import k2tui
from k2tui.errors import FilterError, IncompleteRead, StreamNotFound, UsageError
from tests.support.docs import examples
from tests.support.waiting import wait_until


def captures(home):
    return [path for path in home.rglob("*") if path.is_file() and "captures" in path.parts]


def test_it_downloads_once_for_many_questions_and_prints_nothing(account, home, capfd):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with k2tui.read("orders", "payments", since="2h") as records:
        assert [stream.names() for stream in account.streams.values()] == [[], []]
        account.revoke(account.token)  # so that any further request would fail
        assert records.count("status>=500") == 80
        assert records.top("stream").rows[0] == {
            "value": "orders",
            "matches": 400,
            "total": 400,
            "cut": False,
            "filter": "stream:orders",
        }
        assert ".amount" in [row["field"] for row in records.describe().rows]
        assert "2.1" in records.explain("status>=500 stream:orders").rows[0]["filter"]
        assert [row["count"] for row in records.patterns("message").rows] == [266, 134]

        result = records.sql("select version, sum(amount) as total from orders group by all order by 1")
        totals = [sum(n % 7 for n in range(400) if (n % 5 == 0) == fails) for fails in (False, True)]
        assert [row["total"] for row in result.rows] == totals
        assert str(result).split() == f"version total 2.0 {totals[0]} 2.1 {totals[1]}".split()
        assert (result.complete, result.caveats) == (True, [])
        assert duckdb.from_arrow(result).fetchall() == [("2.0", totals[0]), ("2.1", totals[1])]

        merged = [(record.stream, record.json()) for record in records.records("id=7 or order=7 or id=8")]
        assert [(stream, content.get("id")) for stream, content in merged] == [
            ("orders", 7),
            ("payments", None),
            ("orders", 8),
        ]
        next(records.records())  # left unfinished
        assert captures(home)
    assert captures(home) == []
    assert capfd.readouterr() == ("", "")
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
    with pytest.raises(UsageError, match="closed"):
        records.count()


async def test_it_works_under_a_running_event_loop_and_a_zero_says_why(account):
    with k2tui.read(
        "orders", since=timedelta(hours=1), until=datetime.now(UTC) - timedelta(minutes=1)
    ) as records:
        count = records.count("staus>=500")
        assert (count, count.complete) == (0, True)
        assert "Did you mean: status>=500" in count.caveats[0]
        with pytest.raises(FilterError):
            records.count("(status>=500")
        assert "2.0    320" in repr(records.top("version"))


def test_records_that_are_never_closed_are_deleted_with_their_object(account, home):
    records = k2tui.read("orders")
    assert captures(home)
    del records
    gc.collect()
    assert captures(home) == []


def test_bad_requests_are_refused_and_leave_nothing(account, home):
    with pytest.raises(StreamNotFound, match="orders"):
        k2tui.read("ordres")
    with pytest.raises(UsageError, match="no zone"):
        k2tui.read("orders", since=datetime(2026, 1, 1))  # noqa: DTZ001
    with pytest.raises(UsageError, match="argument of its own"):
        k2tui.read(["orders"])
    assert captures(home) == []


def test_a_read_past_max_read_raises_unless_it_may_be_partial(account):
    account.add_stream("large", [(account.now_ms() - 1000, b"x" * 1000, {})] * 60_000)
    with pytest.raises(IncompleteRead, match=r"max-read stopped it at 1\.0 kB"):
        k2tui.read("large", max_read="1kB")
    with k2tui.read("large", max_read=1000, partial=True) as records:
        count = records.count()
        assert count < 60_000
        assert (records.complete, count.complete, records.top("x").complete) == (False, False, False)
        assert "later records are left out" in count.caveats[0]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_script_that_is_interrupted_leaves_nothing(account, home, ending):
    account.switches.latency = 0.3
    command = [sys.executable, "-c", "import k2tui; k2tui.read('orders', 'payments')"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as script:
        wait_until(lambda: all(stream.names() for stream in account.streams.values()))
        script.send_signal(ending)
        script.communicate()
    assert script.returncode == -ending
    assert [stream.names() for stream in account.streams.values()] == [[], []]
    assert captures(home) == []


def test_the_manuals_example_runs_with_no_main_guard_and_the_exit_deletes_the_capture(
    account, home, tmp_path
):
    script = examples("python.md", "python")[0] + "\nkept = k2tui.read('orders')\nkept.count('status=500')\n"
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "-W", "error", "script.py"], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr, done.stdout.splitlines()[0]) == (0, "", "80")
    assert captures(home) == []


def test_importing_the_package_loads_nothing_else():
    code = "import sys; before = set(sys.modules); import k2tui; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["k2tui"]
