import asyncio
import csv
import gzip
import io
import json
import random
import stat
import sys

import pytest
import zstandard

from k2tui.capture import Capture, encode_lines
from k2tui.capture.saved import SavedStream
from k2tui.errors import FileError
from k2tui.filters import Field
from k2tui.model import Decoding, Format, Gap, Record, Window
from k2tui.query import CapturedStream, FileFormat, Selection, export, load_file, save_bytes, selected_records
from tests.support.captures import START_MS, add, all_records, filter_of, payments, records_in

LOSSLESS = [FileFormat.NDJSON, FileFormat.GZIP, FileFormat.ZSTD]
ALL = Selection()
AWKWARD = [
    b'{"id":9007199254740993,"amt":19.90,"big":1e400,"paid":false,"paid":true}',
    b'{"temp":NaN}',
    b"ok\xff\xfe\x00\x80",
    b'{"n":"cut \\ud83d"}',
    b"\xef\xbb\xbfok\x1b[2J\r\nFAIL\xe2\x80\xae",
    gzip.compress(b"stock gone")[:-4],
    b"[" * 20_000 + b"]" * 20_000,
    b"x" * 990_000,
    b"",
]


def save(search, path, form=FileFormat.NDJSON, selection=ALL, **options):
    return export(search.streams, search.workers, selection, path, form, **options)


async def table_of(search, path, *columns):
    exported = await save(search, path, FileFormat.CSV, columns=[Field.parse(each) for each in columns])
    return list(csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""))), exported


@pytest.mark.parametrize("form", LOSSLESS)
async def test_an_export_reopens_as_the_same_records(search_of, tmp_path, form):
    source = random.Random(1)
    records = [Record(-1, each, {"": "\x00", "É": "=1", "é": ""}) for each in AWKWARD] + payments(2000)
    records += [Record(number, source.randbytes(number)) for number in range(100)]
    search, path = await search_of(records), tmp_path / f"all{form}"
    exported = await save(search, path, form)
    reopened = Capture(tmp_path, 10**9)
    await load_file(path, search.workers, lambda name: CapturedStream(reopened))
    assert all_records(reopened) == records
    assert (exported.records, exported.size, exported.caveats) == (len(records), path.stat().st_size, ())
    reopened.close()


@pytest.mark.parametrize("count", [0, 1500])
async def test_other_programs_can_decompress_it(search_of, tmp_path, count):
    search = await search_of(payments(count))
    for form, opener in ((FileFormat.GZIP, gzip.open), (FileFormat.ZSTD, zstandard.open)):
        await save(search, tmp_path / form, form)
        with opener(tmp_path / form, "rb") as file:
            assert file.read() == encode_lines(payments(count))


async def test_matching_or_marked_records_are_chosen_in_log_order(search_of, tmp_path):
    records = payments(3000)
    search = await search_of(records)
    await save(search, tmp_path / "matching", selection=Selection(filter_of("Lisbon")))
    assert records_in(tmp_path / "matching") == records[::4]
    search.streams[0].marks = dict.fromkeys((2999, 5, 1200), "")
    marked = Selection(None, marked=True)
    batches = [batch async for batch in selected_records(search.streams[0], search.workers, marked)]
    assert [record for batch in batches for record in batch] == [records[5], records[1200], records[2999]]


async def test_it_ends_although_records_go_on_arriving(search_of, tmp_path):
    search, reports = await search_of(payments(1000)), []

    def report(*figures):
        reports.append(figures)
        add(search.streams[0].capture, payments(100))

    await save(search, tmp_path / "out", report=report)
    assert (records_in(tmp_path / "out"), reports[-1]) == (payments(1000), (1000, 1000, 1000))


async def test_it_says_what_the_file_may_lack(search_of, tmp_path):
    search = await search_of([*payments(3000), Record(0, gzip.compress(b"cut")[:12])], cap=15_000)
    search.streams[0].saved = SavedStream("", caveats=("The read had 1 gap.",))
    search.streams[0].marks = {0: "", 2999: ""}
    matching = await save(search, tmp_path / "matching", selection=Selection(filter_of("Lisbon")))
    marked = await save(search, tmp_path / "marked", selection=Selection(None, marked=True))
    assert matching.caveats == (
        "The read had 1 gap.",
        "The capture is at its limit of 15 kB, or the disk is full: the oldest records are dropped.",
        "1 record could not be fully searched: damaged, or past a limit on decoding.",
    )
    assert marked.caveats == ("The capture had dropped 1 marked record.",)


async def test_it_never_replaces_a_file_unasked_even_one_made_meanwhile(search_of, tmp_path):
    search, path = await search_of(payments(10)), tmp_path / "out"
    with pytest.raises(FileError, match="already exists"):
        await save(search, path, report=lambda *_: path.write_text("mine"))
    with pytest.raises(FileError, match="already exists"):
        save_bytes(b"other", path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "mine")
    await save(search, path, overwrite=True)
    assert records_in(path) == payments(10)


async def test_cancelling_leaves_the_old_file_and_no_half_of_the_new(search_of, tmp_path):
    search, path = await search_of(payments(3000)), tmp_path / "out"
    path.write_text("mine")
    task = asyncio.create_task(save(search, path, overwrite=True, report=lambda *_: task.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "mine")


async def test_rows_dropped_during_the_export_fail_it(search_of, tmp_path):
    search = await search_of(payments(5000), cap=60_000)
    with pytest.raises(FileError, match="during the export"):
        await save(
            search, tmp_path / "out", report=lambda *_: add(search.streams[0].capture, payments(10_000))
        )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "cause"), [(".", "is a folder"), ("no/such", "no folder"), ("x" * 300, "long")]
)
def test_a_place_that_cannot_be_written_is_named(tmp_path, name, cause):
    with pytest.raises(FileError, match=cause):
        save_bytes(b"", tmp_path / name, overwrite=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_one_records_bytes_are_saved_exactly_and_privately(tmp_path):
    path = save_bytes(b"\xff\r\n\x00", tmp_path / "one").path
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"\xff\r\n\x00", 0o600)


async def test_csv_has_the_time_the_columns_and_the_decoded_content(search_of, tmp_path):
    text = '{"n":19.90,\n"s":"注文, \\"x\\""}'
    records = [Record(START_MS, gzip.compress(text.encode()), {"Kind": "a"}), Record(START_MS, b"\x00\xff")]
    table, _ = await table_of(await search_of(records), tmp_path / "out", "h:kind", ".n", ".s")
    assert table == [
        ["time", "kind", "n", "s", "content"],
        ["2026-09-23T12:00:00.000Z", "a", "19.90", '注文, "x"', text],
        ["2026-09-23T12:00:00.000Z", "", "", "", "base64:AP8="],
    ]
    with pytest.raises(FileError, match="is CSV"):
        records_in(tmp_path / "out")


async def test_csv_stays_text_in_a_spreadsheet(search_of, tmp_path):
    cells = {each: "'" + each for each in ("=1+2", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1")}
    cells |= {"-5.5": "-5.5", "a;=1": "a;=1", "\x1b[2J": r"\x1b[2J"}
    search = await search_of([Record(0, each.encode(), {"=h": each}) for each in cells])
    table, _ = await table_of(search, tmp_path / "out", 'h:"=h"')
    assert [row[1] for row in table] == ["'=h", *cells.values()]
    assert [row[2] for row in table[1:-1]] == list(cells.values())[:-1]


async def test_a_cell_too_long_for_a_spreadsheet_is_cut_and_owned_up_to(search_of, tmp_path):
    table, exported = await table_of(await search_of([Record(0, b"x" * 40_000)]), tmp_path / "out")
    assert table[1][1] == "x" * 32_766 + "…"
    assert exported.caveats[0].startswith("Cut 1 cell to 32,767 characters")


async def test_opening_a_damaged_file_keeps_the_records_before_the_damage(search_of, tmp_path):
    search, records = await search_of([]), payments(20_000)
    (tmp_path / "in").write_bytes(encode_lines(records) + b"oops\n" + encode_lines(records))
    with pytest.raises(FileError, match="line 20001,"):
        await load_file(tmp_path / "in", search.workers, lambda name: search.streams[0])
    assert all_records(search.streams[0].capture) == records


async def reopened(path, stream_of, workers):
    streams, views = {}, []
    await load_file(path, workers, lambda name: streams.setdefault(name, stream_of(name=name)), views.append)
    return streams, [json.loads(bytes(view)) for view in views]


@pytest.fixture
def two_streams(stream_of):
    orders = stream_of(
        [Record(stamp, b"o%d" % stamp) for stamp in (10, 30, 20, 40)], "orders", block_records=2
    )
    emails = stream_of([Record(stamp, b'e"\r\n%d' % stamp) for stamp in (25, 30, 50)], "emails")
    orders.marks, emails.marks = {2: "late,\nand odd"}, {0: ""}
    orders.capture.mark(Gap("a lease expired", 30, 40), 3)
    return [orders, emails]


async def test_streams_are_merged_by_time_and_each_keeps_its_order(two_streams, workers, tmp_path):
    await export(two_streams, workers, ALL, tmp_path / "lines")
    await export(two_streams, workers, ALL, tmp_path / "table", FileFormat.CSV)
    lines = [json.loads(line) for line in (tmp_path / "lines").read_bytes().splitlines()]
    table = list(csv.reader(io.StringIO((tmp_path / "table").read_bytes().decode("utf-8-sig"), newline="")))
    assert [line["timestamp_ms"] for line in lines] == [10, 25, 30, 20, 30, 40, 50]
    assert [row[1:] for row in table] == [
        ["stream", "content"],
        *([each["stream"], each["content"]] for each in lines),
    ]
    assert [(each["marked"], each.get("note")) for each in lines if "marked" in each] == [
        (True, None),
        (True, "late,\nand odd"),
    ]


async def test_an_investigation_comes_back_whole_without_its_schema_file(
    two_streams, stream_of, workers, tmp_path
):
    orders, schema = two_streams[0], tmp_path / "order.avsc"
    schema.write_text('"string"')
    orders.decoding, orders.saved = Decoding(Format.AVRO, str(schema)), SavedStream("orders", Window(5, 60))
    await export([*two_streams, stream_of([], "quiet")], workers, ALL, tmp_path / "out", view={"tab": "all"})
    schema.unlink()
    streams, views = await reopened(tmp_path / "out", stream_of, workers)
    assert (list(streams), views) == (["orders", "emails", "quiet"], [{"tab": "all"}])
    for before in two_streams:
        after = streams[before.name]
        assert all_records(after.capture) == all_records(before.capture)
        assert (after.marks, after.capture.gaps, after.covered) == (
            before.marks,
            before.capture.gaps,
            before.covered,
        )
    assert streams["orders"].decoding == Decoding(Format.AVRO, "order.avsc", schema_data=b'"string"')
    assert str(tmp_path) not in (tmp_path / "out").read_text()


async def test_a_file_of_matches_says_so_even_after_it_is_saved_again_or_joined(
    two_streams, stream_of, workers, tmp_path
):
    await export(two_streams[:1], workers, Selection(filter_of("o40"), marked=True), tmp_path / "part")
    stream = (await reopened(tmp_path / "part", stream_of, workers))[0]["orders"]
    note = "The file holds only the matches of “o40” and marked records."
    assert ([each.content for each in all_records(stream.capture)], stream.caveats) == (
        [b"o20", b"o40"],
        [note],
    )
    assert (stream.marks, list(stream.capture.gaps)) == ({0: "late,\nand odd"}, [1])
    assert (await export([stream], workers, ALL, tmp_path / "again")).caveats == (note,)
    (tmp_path / "joined").write_bytes(encode_lines(payments(1)) + (tmp_path / "again").read_bytes())
    streams, _ = await reopened(tmp_path / "joined", stream_of, workers)
    assert [(len(each.capture), each.caveats) for each in streams.values()] == [(3, [note])]


async def test_a_file_from_a_later_release_is_refused_and_not_misread(stream_of, workers, tmp_path):
    (tmp_path / "in").write_text('{"timestamp_ms":1,"content":"","k2tui":{"version":2}}')
    with pytest.raises(FileError, match="a later release of k2tui saved it"):
        await reopened(tmp_path / "in", stream_of, workers)


async def test_gaps_and_notes_keep_their_records_although_older_rows_were_dropped(
    stream_of, workers, tmp_path
):
    stream = stream_of(payments(3000), "orders", cap=15_000)
    stream.capture.mark(Gap("a lease expired"), 2900)
    await export([stream], workers, ALL, tmp_path / "out", view={})
    with (tmp_path / "out").open("a") as file:
        file.write('{"timestamp_ms":1,"content":"","stream":"orders","note":"added by hand"}')
    again = (await reopened(tmp_path / "out", stream_of, workers))[0]["orders"]
    assert [again.capture.record(row) for row in again.capture.gaps] == payments(1, 2900)
    assert again.marks == {len(stream.capture): "added by hand"}
