"""Log files through the commands: their times, their records, and what is refused."""

import bz2
import json
import lzma
import shutil
import subprocess
import sys

import pytest

import k2tui
from tests.support.captures import START_MS

TRACE = "2026-09-23 12:00:00 ERROR job failed\njava.lang.IllegalStateException\n\tat Job.run(Job.java:10)"
SENT = '{"time":"2020-01-01T00:00:00Z","meta":{"sent":"2026-09-23 14:00:00"}}\n'
IN_BERLIN = ["--time-field", "meta.sent", "--time-zone", "Europe/Berlin"]


@pytest.fixture
def times(call):
    def times(text, *options):
        printed = call("replay", "--file", "-", "--json", *options, stdin=text)
        assert printed.status == 0, printed.err
        return [line["timestamp_ms"] for line in printed.objects]

    return times


def test_a_time_is_the_right_instant_or_blank(times):
    lines = {
        "2026-09-23 01:00:00 PM up": START_MS + 3_600_000,
        "2026-09-23 14:00:00 GMT+2 up": START_MS,
        "2026-09-23 14:00:00 SAST up": START_MS,
        "2026-09-23 14:00:00 Europe/Berlin up": START_MS,
        "2026-09-23 12:00:00 -12 items": 0,
        '{"When":"2026-09-23T12:00:00Z"}': START_MS,
        '{"CreatedAt":"2026-09-23T12:00:00Z"}': START_MS,
        '{"metadata":{"eventTimestamp":"2026-09-23T12:00:00Z"}}': START_MS,
        '{"__REALTIME_TIMESTAMP":"1790164800000000"}': START_MS,
        '{"timeUnixNano":"1790164800000000000"}': START_MS,
        '{"time_local":"23/Sep/2026:05:00:00 -0700"}': START_MS,
        '{"timestamp_ms":1790164800}': START_MS,
    }
    assert times("\n".join(lines)) == list(lines.values())


def test_saved_records_whose_timestamps_are_seconds_are_not_dated_1970(times):
    assert times('{"timestamp_ms":1790164800,"content":"a"}\n') == [START_MS]


@pytest.mark.parametrize(
    ("line", "options"),
    [
        (SENT, IN_BERLIN),
        ('{"meta.sent":"2026-09-23 14:00:00"}', IN_BERLIN),
        ('{"events":[{"on":1790164800}]}', ["--time-field", ".events[].on"]),
        ("level=info sent=2026-09-23T12:00:00Z", ["--time-field", "sent"]),
        ("2026-09-23 07:00:00 up", ["--time-zone", "-05:00"]),
        ("2026-09-23 20:00:00 CST up", ["--time-zone", "Asia/Shanghai"]),
        ("2026-09-23T12:00:00Z has a zone of its own", ["--time-zone", "Asia/Tokyo"]),
    ],
)
def test_a_field_and_a_zone_can_be_named(times, line, options):
    assert times(line, *options) == [START_MS]


def test_they_hold_for_a_time_of_day_sql_and_python(call, tmp_path):
    (path := tmp_path / "sent.ndjson").write_text(SENT)
    assert call("replay", "--file", path, *IN_BERLIN, "--since", "11:59Z", "--count").out == "1\n"
    answer = call("sql", "select epoch_ms(_time) ms from sent", "--json", "--file", path, *IN_BERLIN)
    assert answer.objects == [{"ms": START_MS}]
    with k2tui.read(files=path, time_field="meta.sent", time_zone="Europe/Berlin") as records:
        assert records.count("since:2026-09-23T12:00Z until:2026-09-23T12:01Z") == 1


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--file", "-", "--time-field", "snet"], 0, "None of the sampled records has a time in snet"),
        (["--file", "-", "--time-field", "h:sent"], 2, "takes a named field of the content"),
        (["--file", "-", "--time-zone", "Berlin"], 2, "Give a name such as Europe/Berlin"),
        (["-s", "orders", "--time-zone", "local"], 2, "are for log files"),
    ],
)
def test_a_field_or_a_zone_that_is_of_no_use_is_pointed_out(call, options, status, message):
    outcome = call("replay", *options, stdin=SENT)
    assert (outcome.status, message in outcome.err) == (status, True), outcome.err


def test_a_file_that_is_newest_first_is_called_so(call):
    lines = [f'{{"ts":{START_MS + second * 1000}}}\n' for second in range(50)]
    assert "newest first" in call("replay", "--file", "-", stdin="".join(lines[::-1])).err
    assert "newest first" not in call("replay", "--file", "-", stdin="".join(lines)).err


def test_a_limit_does_not_hide_that_a_file_is_newest_first(call):
    lines = [f'{{"ts":{START_MS - second * 1000}}}\n' for second in range(50)]
    outcome = call("replay", "--file", "-", "--limit", "2", stdin="".join(lines))
    assert len(outcome.out.splitlines()) == 2
    assert "newest first" in outcome.err


def test_a_stack_trace_and_partial_lines_are_part_of_their_record(call):
    cri = "2026-09-23T12:00:01Z stdout P out of \n2026-09-23T12:00:01Z stdout F memory\n"
    for text in ("ERROR IllegalStateException", '"out of memory"'):
        counted = call("replay", "--file", "-", "-f", text, "--count", "--json", stdin=f"{TRACE}\n{cri}")
        assert counted.objects == [{"count": 1, "records": 2, "unsearched": 0}]


@pytest.mark.parametrize("save", [lzma.compress, bz2.compress, lambda data: bytes(5000) + data])
def test_a_rotated_or_truncated_log_is_read(times, save):
    assert times(save(TRACE.encode())) == [START_MS]


@pytest.mark.skipif(not shutil.which("sh"), reason="the advice is for a POSIX shell")
def test_csv_is_refused_with_a_command_that_converts_it(call, tmp_path):
    (tmp_path / "rows.csv").write_text('\ufeffts,note\r\n1790164800,"a,\nb"\r\n', encoding="utf-8")
    refused = call("replay", "--file", "rows.csv")
    assert (refused.status, refused.out, "is CSV" in refused.err) == (1, "", True)
    command = sys.executable + refused.err.partition("python3")[2].replace("FILE", "rows.csv")
    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True)
    [record] = call("replay", "--file", "rows.csv.ndjson", "--json").objects
    assert (record["timestamp_ms"], json.loads(record["content"])["note"]) == (START_MS, "a,\nb")


def test_a_wildcard_after_file_gives_several_files(call, tmp_path):
    for name in ("a.log", "b.log", "c.log"):
        (tmp_path / name).write_text(TRACE)
    files = ["--file", "a.log", "b.log", "c.log"]
    assert call("replay", *files, "--count").out == "3\n"
    assert call("sql", *files, "select count(*) n from records", "--json").objects == [{"n": 3}]
    refused = call("produce", "-s", "orders", *files)
    assert (refused.status, "--file takes one file" in refused.err) == (2, True)
