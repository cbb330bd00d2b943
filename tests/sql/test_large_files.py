"""A large file's columns are loaded as its ranges are parsed. They must agree with a pipe's."""

import json

import pytest

from k2tui.capture import RecordFile, encode_lines
from k2tui.errors import FileError
from k2tui.units import iso
from tests.sql.conftest import records_of
from tests.support.captures import START_MS

LINES = 4400  # of a kilobyte each, which makes three ranges


def event(number):
    """The last ones change `amount`'s type, make `tags` wide and lack a time. The oldest is not the first."""
    line = {"time": iso(START_MS + 1000 * abs(number - 700)), "n": number, "amount": 2, "tags": {"k0": 1}}
    if number >= LINES - 400:
        line |= {"amount": 0.01, "tags": {f"k{number}": 1}}
    if number == LINES - 1:
        line["time"] = "2026-02-30T00:00:00.000Z"
    return json.dumps(line | {"mail": "ana@example.com", "pad": "x" * 900})


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "stdin.ndjson"
    path.write_text("\n".join(map(event, range(LINES))))
    return path


def test_rows_numbers_and_times_are_exact_across_ranges(call, log):
    query = "select count(*) filter (_row = n) n, sum(amount) a, sum(tags.k0) k from records"
    done = call("sql", query, "--file", log, "--json")
    assert done.out == '{"n":4400,"a":8004.00,"k":4000}\n'
    assert "Covers 4,400 records of stdin, from 2026-09-23T12:00:00Z to 2026-09-23T13:01:38Z." in done.err


@pytest.mark.parametrize(
    ("query", "options", "status"),
    [
        (
            "select sum(_row), sum(n), max(_time) from records",
            ["-f", "n>3000", "--since", "2026-09-23T12:05Z"],
            0,
        ),
        ("select mail = 'ana@example.com', count(*) from records group by all", ["--mask"], 0),
        ("select sum(amuont) from records", [], 2),
    ],
)
def test_a_file_gives_what_a_pipe_does(call, log, query, options, status):
    from_file = call("sql", query, "--file", log, *options)
    assert from_file.status == status
    assert from_file == call("sql", query, "--file", "-", *options, stdin=log.read_bytes())


def test_a_damaged_saved_line_is_named(call, tmp_path):
    lines = encode_lines(records_of(*map(event, range(LINES))))
    (tmp_path / "t.ndjson").write_bytes(lines + b'{"timestamp_ms"\n')
    done = call("sql", "select sum(n) from t", "--file", "t.ndjson")
    assert (done.status, done.out) == (1, "")
    assert "line 4401, is not a saved record" in done.err


def test_its_columns_stop_at_the_capture_limit(call, log):
    done = call("sql", "from records", "--file", log, env={"K2TUI_CAPTURE_LIMIT": "10kB"})
    assert (done.status, done.out) == (1, "")
    assert "capture limit of 10" in done.err


def test_a_range_that_has_changed_is_not_read_again(log, tmp_path):
    path = tmp_path / "t.ndjson"
    path.write_bytes(log.read_bytes())
    [block] = next(RecordFile(path).chunks()).parse().blocks
    assert block.place.read().contents == block.contents
    with path.open("r+b") as file:
        file.write(b" " * 5000)
    with pytest.raises(FileError, match="was changed while it was being read"):
        block.place.read()
