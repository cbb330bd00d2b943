"""A local K2 with a data folder: what outlives it, and the folders that it refuses."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.emulator import LocalK2, UnusableFolder, database
from tests.emulator.wire import Wire, contents, numbered, numbers, outgoing, reader_of


def control_of(k2):
    return Wire(f"{k2.api_base_url}/accounts/{k2.account_id}/k2/streams", k2.token)


def test_streams_positions_and_leases_outlive_the_server(tmp_path):
    with LocalK2(data=tmp_path) as k2:
        k2.add_stream("gone", numbered(0, 3))
        orders = k2.add_stream("orders", numbered(0, 10))
        reader = reader_of(k2, orders)
        assert reader.take(2) == numbers(0, 2)
        nacked, held = reader.batch("a", 2), reader.batch("b", 2)
        reader.settle("nack", nacked, "a")
        control_of(k2)("PATCH", f"/{orders.id}", {"retention_seconds": 7200})
        control_of(k2)("DELETE", f"/{k2.streams['gone'].id}")
        [before] = control_of(k2)("GET").result
    with LocalK2(data=tmp_path) as k2:
        [after] = control_of(k2)("GET").result
        assert after == before | {"endpoint": after["endpoint"]}
        reader = reader_of(k2, k2.streams["orders"])
        again = reader.batch("b")
        assert (again["batch_id"], contents(again)) == (held["batch_id"], numbers(4, 6))
        assert [reader.take(), reader.take()] == [numbers(2, 4), numbers(6, 10)]
        assert k2.add_stream("new").id != orders.id


_STEPS = st.lists(st.tuples(st.sampled_from(["append", "expire", "wait"]), st.integers(0, 40)), max_size=8)


@given(_STEPS, st.integers(0, 100), st.integers(0, 200), st.integers(0, 2000))
def test_a_log_on_disk_reads_as_one_in_memory(
    tmp_path_factory, monkeypatch, steps, start, length, most_bytes
):
    monkeypatch.setattr(database, "_CHUNK_BYTES", 300)
    seen = []
    for data in (None, tmp_path_factory.mktemp("data")):
        with LocalK2(data=data, clock=lambda: 10**12) as k2:
            stream = k2.add_stream("orders", retention_seconds=3600)
            for step, count in steps:
                if step == "append":
                    stream.append(numbered(stream.log.end, stream.log.end + count))
                elif step == "expire":
                    stream.expire(count)
                else:
                    k2.advance(100 * count)
                    k2.require_room()
            run = stream.log.read(start, min(start + length, stream.log.end), most_bytes)
            read = [record for piece in run.pieces() for record in piece]
            seen.append((stream.records(), read, run.size, stream.log.traffic(range(10**6))))
    assert seen[0] == seen[1]


def test_a_full_disk_refuses_the_call_and_loses_nothing(tmp_path):
    with LocalK2(data=tmp_path) as k2:
        stream = k2.add_stream("orders", numbered(0, 2))
        data, reader = Wire(k2.endpoint(stream), k2.token), reader_of(k2, stream)
        k2._account._database.execute("pragma max_page_count = 100")
        refused = data("POST", "/produce", {"records": [outgoing(bytes(250_000))] * 3}).json["error"]
        assert "disk is full" in refused["message"]
        assert data("POST", "/produce", {"records": [outgoing(b"2")]}).status == 200
        assert reader.take() == numbers(0, 3)


def test_a_folder_of_the_first_format_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "k2.sqlite3")) as first:
        first.executescript(Path(__file__).with_name("data_format_1.sql").read_text())
    with LocalK2(data=tmp_path, clock=lambda: 1_790_000_000_000) as k2:
        stream = k2.streams["orders"]
        assert stream.records() == [(1000, b"\xff", {"k": "v"}), *numbered(1, 6)]
        reader = reader_of(k2, stream, "billing")
        assert [contents(reader.batch("b")), reader.take(), reader.take()] == [[b"2"], [b"1"], numbers(3, 6)]


def write_database(folder, statement):
    with closing(sqlite3.connect(folder / "k2.sqlite3")) as other:
        other.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: write_database(folder, "pragma user_version = 2"), "A later release"),
        (lambda folder: write_database(folder, "create table mine (a)"), "some other program's"),
        (lambda folder: (folder / "k2.sqlite3").write_text("notes " * 100), "not a database"),
        (lambda folder: (shutil.rmtree(folder), folder.write_text("")), "it is a file"),
    ],
)
def test_a_folder_that_is_not_ours_is_refused_and_left_as_it_is(tmp_path, spoil, cause):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    (folder := tmp_path / "data").mkdir()
    spoil(folder)
    before = files()
    with pytest.raises(UnusableFolder, match=cause):
        LocalK2(data=folder)
    assert files() == before
