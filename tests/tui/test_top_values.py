import re
from contextlib import aclosing
from datetime import UTC

import pytest

from k2tui.filters import Field
from k2tui.model import Record
from k2tui.query import ScanProgress
from k2tui.query.chart import ChartSpec
from k2tui.questions.top import TopQuestion
from k2tui.tui.screens.answer import AnswerDialog
from tests.support.captures import add, apply, payments, search_of, workers
from tests.tui.harness import press, screen_text, show, until

__all__ = ["search_of", "workers"]


def top_values(search, field):
    return AnswerDialog(TopQuestion(field=field), search, UTC, 0)


def with_values(*values):
    return [Record(0, b"", {} if value is None else {"v": value}) for value in values]


async def result_of(pilot, *keys):
    await press(pilot, *keys)
    return (await until(pilot, lambda: pilot.app.results))[0]


async def test_a_values_share_of_the_matches_stands_beside_its_share_of_all(search_of):
    search = await search_of(payments(2000), "event-type=failed")
    listening = len(search.streams[0].capture.listeners)
    async with show(top_values(search, Field.header("version"))) as pilot:
        await until(pilot, "2 values in 160 matches of 2,000 records")
        row = r"4\.12 +120 +75\.0% \S+ +160 +8\.0% \S+ +9\.4×"
        await until(pilot, re.compile(row))
        assert await result_of(pilot, "enter") == 'h:version="4.12"'
        await until(pilot, lambda: len(search.streams[0].capture.listeners) == listening)


async def test_an_answer_is_partial_until_it_has_caught_up_but_not_for_a_trickle(search_of):
    search = await search_of(with_values("a"))
    progress = [ScanProgress(1, 2), ScanProgress(1000, 1000), ScanProgress(1000, 1001), ScanProgress(1, 4)]
    ask = search.ask

    def ask_with_staged_progress(query, **options):
        live = ask(query, **options)
        live.progress = lambda: progress[0]
        return live

    search.ask = ask_with_staged_progress
    shares = []
    async with aclosing(TopQuestion(field=Field.header("v")).answers(search)) as answers:
        while progress:
            answer = await anext(answers)
            shares.append((answer.share_read, answer.complete))
            del progress[0]
    assert shares == [(0.5, False), (1, True), (1, True), (0.25, False)]


async def test_the_rows_are_exported_as_a_table_or_as_json(search_of, tmp_path):
    search = await search_of(with_values("a", "a", "=1+1"))
    async with show(top_values(search, Field.header("v"))) as pilot:
        await until(pilot, "2 values in 3 records")
        for name in ("top.csv", "top.ndjson"):
            await press(pilot, "e")
            await until(pilot, "Export 2 rows")
            pilot.app.screen.query_one("Input").value = str(tmp_path / name)
            await press(pilot, "ctrl+s")
            await until(pilot, lambda: isinstance(pilot.app.screen, AnswerDialog))
    assert (tmp_path / "top.csv").read_text("utf-8-sig").splitlines() == [
        '"VALUE","RECORDS","SHARE"',
        '"a","2","66.7%"',
        '"\'=1+1","1","33.3%"',
    ]
    first_line = (tmp_path / "top.ndjson").read_text().splitlines()[0]
    assert first_line == '{"value":"a","matches":2,"total":2,"cut":false,"filter":"h:v=a"}'


async def test_it_says_when_it_counts_the_elements_of_lists(search_of):
    search = await search_of([Record(0, b'[{"t":"err"},{"t":"view"},{"t":"view"}]')])
    async with show(top_values(search, Field.parse(".[].t"))) as pilot:
        await until(pilot, "counts of elements")
        await until(pilot, re.compile(r"ELEMENTS +SHARE.*\n.*view +2 +66\.7%"))


async def test_a_number_has_its_distribution_for_the_matches_and_for_all(search_of):
    search = await search_of([*payments(101), Record(0, b'{"id":"none"}')], "version=4.12")
    async with show(top_values(search, Field.parse("id"))) as pilot:
        await until(pilot, "The figures leave out 1 non-numeric value.")
        table = [
            "MIN P50 P95 P99 MAX MEAN SUM",
            "matches 0 4 62.8 92.56 100 14.222 128",
            "all 0 50 95 99 100 50 5,050",
        ]
        await until(
            pilot, re.compile("[ │]*\n[ │]*".join(" +".join(map(re.escape, row.split())) for row in table))
        )
        assert await result_of(pilot, "i") == ChartSpec("p95", Field.parse("id"))


async def test_figures_that_are_estimates_are_marked_and_long_ones_fit(search_of):
    records = [Record(0, b'{"n":%d}' % (number**3 * 7919)) for number in range(12_000)]
    async with show(top_values(await search_of(records, block_records=2000), Field.parse("n"))) as pilot:
        await until(pilot, "in 12,000 records  ")
        await until(pilot, "Percentiles marked ≈ are within 0.1%")
        await until(
            pilot, re.compile(r"all +0 +≈1.7e\+15 +≈1.2e\+16 +≈1.3e\+16 +1.4e\+16 +3.4e\+15 +4.1e\+19")
        )


async def test_the_cursor_stays_on_its_value_while_arrivals_change_the_order(search_of):
    search = await search_of(with_values("a", "a", "b"))
    async with show(top_values(search, Field.header("v"))) as pilot:
        await until(pilot, "2 values in 3 records")
        await press(pilot, "down")
        add(search.streams[0].capture, with_values("b", "b"))
        await until(pilot, "2 values in 5 records")
        assert await result_of(pilot, "minus") == "-h:v=b"


@pytest.mark.parametrize(
    ("value", "shown"), [(None, "(missing)"), ('[/x] *"\x1b\u202e', r'[/x] *"\x1b\u202e')]
)
async def test_an_odd_value_is_shown_as_text_and_keeping_it_finds_its_records(search_of, value, shown):
    search = await search_of(with_values("(missing) ", value, ""))
    async with show(top_values(search, Field.header("v"))) as pilot:
        await until(pilot, "(empty)")
        await press(pilot, "G")
        await until(pilot, f"▸{shown}")
        await apply(search, await result_of(pilot, "equals_sign"))
    assert (len(search), search.rows(search.streams[0]).row_at(0)) == (1, 1)


async def test_a_long_list_scrolls_and_a_double_click_keeps(search_of):
    search = await search_of(with_values(*(f"v{number % 300:03}" for number in range(500))))
    async with show(top_values(search, Field.header("v"))) as pilot:
        await until(pilot, "Not shown: 100 rarer values.")
        await press(pilot, "G")
        await until(pilot, "▸v199")
        line = next(y for y, text in enumerate(screen_text(pilot.app).splitlines()) if "v195" in text)
        await pilot.double_click(offset=(5, line))
        assert await result_of(pilot) == "h:v=v195"


async def test_a_value_that_was_cut_gives_no_filter_that_would_match_nothing(search_of):
    search = await search_of(with_values("x" * 2000))
    async with show(top_values(search, Field.header("v"))) as pilot:
        await until(pilot, "1 value in 1 record")
        await press(pilot, "enter")
        await until(pilot, "too long")
        assert await result_of(pilot, "escape") is None
