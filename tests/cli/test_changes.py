"""`k2tui changes` on an account and on files, and `Records.changes`."""

from pathlib import Path

import pytest

import k2tui
from k2tui.capture import encode_lines
from k2tui.units import iso
from tests.query.test_changes import AT, MINUTE, START, between, fail_in_osaka, traffic

DAY = 1440 * MINUTE
KEYS = ["stream", "at_ms", "until_ms", "kind", "summary", "filter", "before", "after", "group"]


def entries(records):
    return [(record.timestamp_ms, record.content, record.headers) for record in records]


@pytest.fixture
def start(k2):
    """One stream fails in one place, as it did yesterday, another went silent, and a third is empty."""
    start = k2.now_ms() - 180 * MINUTE
    failing = between(fail_in_osaka)
    k2.add_stream(
        "edge", entries(traffic(failing, start=start - DAY) + traffic(failing, start=start, seed=1))
    )
    k2.add_stream("beacons", entries(traffic(start=start - DAY) + traffic(start=start)[: 150 * 25]))
    k2.add_stream("empty")
    return start


def test_every_stream_is_read_and_the_price_is_said(call, start):
    found = call("changes", "--json")
    assert found.status == 0
    silence, errors = found.objects
    assert list(silence) == KEYS
    assert (silence["stream"], silence["kind"], errors["stream"]) == ("beacons", "silence", "edge")
    assert abs(errors["at_ms"] - start - AT * MINUTE) < 4 * MINUTE
    assert "downloaded (" in found.err
    assert "Too sparse or too brief to judge: empty (0 records)." in found.err
    assert 100 < int(call("replay", "--all-streams", "-f", errors["filter"], "--count").out) < 200

    strict = call("changes", "-s", "edge", "--fail-if-any")
    assert (strict.status, "status 500: " in strict.out) == (1, True)
    quiet = call("changes", "-s", "edge", "-f", "colo!=osaka", "--fail-if-any")
    assert (quiet.status, quiet.out) == (0, "")
    assert "No change was found in 1 stream, over 3h and " in quiet.err


def test_vs_leaves_out_what_also_happened_then(call, start, k2, monkeypatch):
    assert [row["stream"] for row in call("changes", "--vs", "1d", "--json").objects] == ["beacons"]
    for name, value in k2.env().items():
        monkeypatch.setenv(name, value)
    with k2tui.read("edge", "beacons", since="28h") as records:
        assert [row["stream"] for row in records.changes(vs="1d").rows] == ["beacons"]
        assert [row["stream"] for row in records.changes("since:3h").rows] == ["beacons", "edge"]


def test_a_read_that_max_read_stops_is_incomplete_and_no_silence(call, start, k2):
    k2.switches.latency = 0.05
    stopped = call("changes", "-s", "edge", "--max-read", "1k", "--json")
    assert stopped.status == 1
    assert "--max-read stopped it" in stopped.err
    assert "silence" not in stopped.out


def test_a_file_is_read_whole(call, tmp_path):
    failing = between(fail_in_osaka)
    Path(tmp_path, "today.ndjson").write_bytes(encode_lines(traffic(failing)))
    [row] = call("changes", "--file", "today.ndjson", "--json").objects
    assert k2tui.read(files=tmp_path / "today.ndjson").changes().rows == [row]

    two_days = encode_lines(traffic(failing, start=START - DAY, seed=1) + traffic(failing))
    same = call("changes", "--file", "-", "--vs", "1d", "--since", iso(START), stdin=two_days)
    assert (same.status, same.out) == (0, "")
    assert "against 24h earlier" in same.err
    assert call("changes", "--file", "today.ndjson", "--vs", "1d").status == 2
