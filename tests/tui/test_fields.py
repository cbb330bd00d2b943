from datetime import UTC

from k2tui.filters import Field
from k2tui.model import Record
from k2tui.questions.describe import DescribeQuestion
from k2tui.tui.screens.answer import AnswerDialog
from k2tui.units import now_ms
from tests.support.captures import START_MS, add, apply, payments, search_of, workers
from tests.tui.harness import press, screen_text, show, until

__all__ = ["search_of", "workers"]


def fields_of(search):
    return show(AnswerDialog(DescribeQuestion(), search, UTC, now_ms()), size=(100, 24))


def row(pilot, name):
    line = next((line for line in screen_text(pilot.app).split("\n") if name in line), "")
    return " ".join(line.strip("│▸ ").split())


async def test_it_lists_what_was_seen_keeps_up_and_gives_a_column(search_of):
    search = await search_of(payments(100))
    async with fields_of(search) as pilot:
        await until(pilot, "2 headers and 2 fields in 100 records")
        await until(
            pilot,
            lambda: row(pilot, "h:version").startswith(
                "h:version string 100.0% Sep 23 12:00 Sep 23 12:01 4.11"
            ),
        )
        add(search.streams[0].capture, [Record(START_MS, rb'{"[/x]\u001b":"[red]\u202e"}')])
        await until(pilot, "3 fields")
        await press(pilot, *"[/x")
        await until(pilot, r"[red]\u202e")
        assert "\x1b" not in screen_text(pilot.app)
        await press(pilot, "+")
        assert await until(pilot, lambda: pilot.app.results) == [Field.json(["[/x]\x1b"])]


async def test_it_follows_the_filter_and_shows_a_field_that_a_deploy_dropped_or_changed(search_of):
    before, after = b'{"old":1,"id":7}', b'{"new":true,"id":"x7"}'
    search = await search_of(
        [Record(START_MS + n * 60_000, before if n < 440 else after) for n in range(1000)]
    )
    async with fields_of(search) as pilot:
        await until(pilot, "in 1,000 records")
        await until(
            pilot, lambda: row(pilot, ".old").startswith(".old number 44.0% Sep 23 12:00 Sep 23 19:19")
        )
        await until(
            pilot, lambda: row(pilot, ".new").startswith(".new boolean 56.0% Sep 23 19:20 Sep 24 04:39")
        )
        await until(pilot, lambda: row(pilot, ".id").startswith(".id string,number"))
    await apply(search, "since:2026-09-23T20:00:00Z")
    async with fields_of(search) as pilot:
        await until(pilot, "2 fields in 520 matches")
        await until(pilot, lambda: row(pilot, ".old") == ".old 0.0%")
        await until(pilot, lambda: row(pilot, ".new").split()[2:3] == ["100.0%"])


async def test_typing_searches_and_leads_to_top_values_and_on_to_a_term(search_of):
    async with fields_of(await search_of(payments(100))) as pilot:
        await until(pilot, "in 100 records")
        await press(pilot, *"CITY", "enter")
        await until(pilot, "▸Porto")
        await press(pilot, "enter")
        assert await until(pilot, lambda: pilot.app.results) == [".customer.city=Porto"]


async def test_a_sign_is_text_only_where_it_continues_a_name(search_of):
    async with fields_of(await search_of(payments(100))) as pilot:
        await until(pilot, "in 100 records")
        await press(pilot, *"event-ty-")
        assert await until(pilot, lambda: pilot.app.results) == ["-h:event-type=*"]


async def test_a_path_that_is_not_listed_can_still_be_asked_for(search_of):
    async with fields_of(await search_of([])) as pilot:
        await press(pilot, *".error=")
        assert await until(pilot, lambda: pilot.app.results) == [".error=*"]
