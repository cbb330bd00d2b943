"""Awkward records in the app: the list, columns, the detail, filters, copies and exports."""

import csv
import io
from base64 import b64decode

from rich.cells import cell_len

from k2tui.filters import Field
from k2tui.model import Record
from tests.cases.inputs import (
    CONTENTS,
    FORMULAS,
    RECORDS,
    RUDE_ERROR,
    RUDE_ERROR_SHOWN,
    STAMP,
    add_to,
    parse_saved,
)
from tests.cases.user import drawn, opened, using
from tests.tui.running import REPLAY, settings_for


def named(*names):
    return [RECORDS[name] for name in names]


async def test_numbers_keep_their_digits():
    odd, _, numbers = records = named("odd_id", "even_id", "numbers")
    async with opened(records) as user:
        await user.select(numbers)
        await user.finds(detail=["amt 19.90", "fx 0.1234567890123456789012", "big 1e400"])
        assert await user.filter("id=9007199254740993") == [odd]
        await user.press("enter", "+")
        await user.finds(rows=['9007199254740993 23 B {"id":9007199254740993}'])
        await user.finds(detail=["id 9007199254740993"])
        assert await user.copy() == "9007199254740993"
        assert parse_saved(await user.export("found.ndjson")) == [odd]


async def test_nan_is_marked_as_bad_json_and_a_repeated_key_shows_twice():
    nan, twice = records = named("nan", "twice")
    async with opened(records) as user:
        await user.finds(rows=['23 B ✗ {"temp":NaN,"unit":"C"}', '26 B {"paid":false,"paid":true}'])
        await user.sees("✗ Bad JSON: NaN is not a JSON value.")
        await user.select(twice)
        await user.finds(detail=["paid false", "paid true"])
        assert await user.filter("is:badjson") == [nan]
        assert parse_saved(await user.export("bad.ndjson")) == [nan]


async def test_bytes_are_not_taken_for_text_nor_text_for_base64():
    binary, latin_1, nul_7, word = records = named("binary", "latin_1", "nul_7", "word")
    async with opened(records) as user:
        await user.finds(
            rows=[
                "6 B ‹binary› 6f 6b ff fe 00 80",
                r'15 B ✗ {"name":"Ren\xe9"}',
                "2 B ‹binary› 00 37",
                '16 B {"state":"paid"}',
            ]
        )
        details = ["0000 6f 6b ff fe 00 80 ok····", r'{"name":"Ren\xe9"}', "0000 00 37 ·7"]
        for record, detail in zip((binary, latin_1, nul_7), details, strict=True):
            await user.select(record)
            await user.finds(detail=[detail])
            assert b64decode(await user.copy()) == record.content
        await user.select(word)
        await user.finds(detail=['state "paid"'])
        assert parse_saved(await user.export("all.ndjson")) == records
        assert await user.filter("is:binary") == [binary, nul_7]
        assert await user.filter(".=7") == []


async def test_json_that_breaks_parsers_is_shown_copied_exported_and_searched_past():
    records = named("cut", "deep", "nines", "half_emoji", "word")
    starts = ['{"id":7,"items":[', "[[[[", "9999", r'n "cut \ud83d"']
    async with opened(records) as user:
        assert len(user.rows) == len(records)
        for record, start in zip(records, starts, strict=False):
            await user.select(record)
            assert user.detail[0].startswith(start)
            assert await user.copy() == record.content.decode()
        assert parse_saved(await user.export("all.ndjson")) == records
        assert await user.filter("state=paid or id=7 or n~cut") == named("cut", "half_emoji", "word")


async def test_markup_is_literal_in_content_headers_filters_and_notices():
    records = named("closing_tag", "colour_tag", "open_tag")
    async with opened(records) as user:
        for record in records:
            await user.select(record)
            value = record.headers["[/b]"]
            await user.sees(lambda value=value: user.detail[0] == f"[/b] {value}")
            assert any(row.endswith(record.content.decode()) for row in user.rows)
            assert await user.filter(f'"{value}"') == [record]
            assert f'/ "{value}"' in user.screen
            await user.filter("")
        await user.press("g", "enter", "k", "#")
        await user.sees("Top values of [/b]")
        await user.sees(lambda: all(f"{record.headers['[/b]']}  " in user.screen for record in records))
        await user.press("escape")
        await user.filter('"[/nothing]"')
        await user.sees(lambda: "No matches" in user.screen and user.screen.count("[/nothing]") == 2)


async def test_controls_are_visible_escapes_in_rows_columns_top_values_and_comparisons():
    controls, escaped = records = named("controls", "escaped_controls")
    async with opened(records) as user:
        assert user.rows[0].endswith(r"ok\x1b[2J\x1b]0;hi\x1b\\rFAIL")
        await user.finds(detail=[r"x\x1b[2J \x1b]0;hi\x07\u009b2J\u202e\n", r"ok\x1b[2J\x1b]0;hi\x1b\\rFAIL"])
        await user.press("space", "d")
        await user.sees(r'{"m":"\u001b[2J \u202e"}')
        await user.sees("1 of 1 line differs")
        await user.press("escape", "enter", "+", "#")
        await user.sees("Top values of m")
        await user.sees(r"\x1b[2J \u202e  ")
        await user.press("escape")
        await user.sees(lambda: user.rows[1].startswith(r"\x1b[2J \u202e "))
        await user.press("=")
        await user.sees(lambda: len(user.rows) == 1)
        assert user.context.detail.record == escaped
        assert await user.filter("FAIL") == [controls]


async def test_the_end_of_the_largest_records_is_found():
    long_string, zeros = records = named("long_string", "zeros")
    async with opened(records) as user:
        assert await user.filter("4242") == [zeros]
        assert await user.filter("lastword") == [long_string]
        await user.select(long_string)  # which waits until it is decoded
        await user.press("enter", "n")
        await user.sees(
            lambda: "".join(user.highlights(user.context.detail.query_one("#content"))) == "lastword"
        )


async def test_compressed_content_is_searched_and_damage_and_limits_are_named():
    whole, cut, bomb, zstd = records = named("gzip", "gzip_cut", "gzip_bomb", "zstd")
    async with opened(records) as user:
        assert user.rows[:2] == ['40 B ‹gzip› {"err":"stock gone"}', '28 B ✗ damaged {"err":"stock gon']
        await user.select(cut)
        await user.sees("✗ Damaged gzip: it is cut short.")
        await user.select(bomb)
        await user.sees("✗ Decompression stopped at 20 MB.")
        assert parse_saved(await user.export("all.ndjson")) == records
        assert await user.filter("stock gone") == [whole, zstd]
        await user.sees("not fully searched")


async def test_wide_characters_line_up_and_the_highlight_is_on_the_match():
    plain = Record(STAMP, '{"s":"確認"}'.encode())
    async with opened([RECORDS["wide"], plain], size=(64, 24)) as user:
        await user.press("enter", "+", "escape")
        await user.filter("確認")
        table = user.context.records.table
        lines = [line.text for line in drawn(table)[1:3]]
        assert {cell_len(line) for line in lines} == {table.size.width}
        assert len({cell_len(line[: line.index('{"s"')]) for line in lines}) == 1
        assert lines[0].count("👩") == lines[0].count("👩‍🚒")
        assert user.highlights(table) == ["確認"] * 4


async def test_kinds_of_nothing_can_be_told_apart():
    blank = [Record(STAMP, b""), Record(STAMP, b"", {"": ""})]
    async with opened([*blank, *named("empty", "null", "empty_string", "space", "nameless")]) as user:
        ends = ["0 B ‹empty›", "0 B ‹empty› =", "0 B ‹empty› why=ping", "4 B null", '2 B ""', "1 B ␣"]
        assert all(map(str.endswith, user.rows, ends)), user.rows
        await user.select(RECORDS["nameless"])
        await user.finds(detail=["‹empty› anon", "nameless"])
        assert await user.filter('h:""=anon') == named("nameless")


async def test_escaped_text_matches_as_it_reads():
    async with opened(named("escapes", "word")) as user:
        twice = ["a/b"] * 2  # `url` is a column too
        for text, marked in (("malmö", ["Malmö"]), ("a/b", twice), ("city=Malmö", ['"Malmö"'])):
            assert await user.filter(text) == named("escapes")
            assert user.highlights(user.context.records.table) == marked


async def test_a_wrapped_record_is_copied_and_exported_as_it_is_stored():
    (record,) = records = named("long_lines")
    async with opened(records, size=(50, 40)) as user:
        assert len(user.detail) > 6
        assert await user.copy() == CONTENTS["long_lines"].decode()
        assert parse_saved((await user.copy("Y")).encode()) == records
        assert await user.export("one.bin", "down") == record.content


async def test_formulas_stay_text_in_a_spreadsheet():
    async with opened(named("formulas")) as user:
        await user.press("enter", "k")
        for name in FORMULAS:
            while Field.header(name) not in user.context.workspace.view.columns:  # some are there unasked
                await user.press("+")
            await user.press("j")
        heading, row = csv.reader(io.StringIO((await user.export("out.csv")).decode("utf-8-sig"), newline=""))
    cells = dict(zip(heading, row, strict=True))
    assert cells.pop("content") == "'" + CONTENTS["formulas"].decode()
    del cells["time"]
    assert cells == {name.replace("=", "'="): f"'{value}" for name, value in FORMULAS.items()}


async def test_a_servers_error_is_shown_literally(k2):
    add_to(k2, named("word"))
    async with using(settings_for(k2, "odd"), plan=REPLAY) as user:
        k2.script("consume", RUDE_ERROR)
        await user.sees(RUDE_ERROR_SHOWN)
