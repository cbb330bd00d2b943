import asyncio
import csv
import gzip
import io
import random
import stat
import sys

import pytest
import zstandard

from k2tui.capture import Capture, encode_lines
from k2tui.capture.saved import SavedStream
from k2tui.errors import FileError
from k2tui.filters import Field
from k2tui.model import Record
from k2tui.query import CapturedStream, FileFormat, Selection, export, load_file, save_bytes, selected_records
from tests.support.captures import START_MS, add, filter_of, payments, records_in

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
    assert reopened.records(0, 10**9) == records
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
    marked = Selection(None, True, frozenset({2999, 5, 1200}))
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
    assert search.streams[0].capture.records(0, 10**9) == records
