import re

from k2tui.filters import Field
from k2tui.model import Record
from k2tui.tui.screens.fields import FieldsDialog
from tests.support.captures import add, payments, search_of, workers
from tests.tui.harness import screen_text, show, type_text, until

__all__ = ["search_of", "workers"]


async def test_it_lists_what_was_seen_keeps_up_and_gives_a_column(search_of):
    search = await search_of(payments(100))
    async with show(FieldsDialog(search, [Field.header("version")])) as pilot:
        await until(pilot, "2 headers and 2 fields in a sample of 100 records")
        assert re.search(r"h:version ✓ +100% +2 +4\.11, 4\.12", screen_text(pilot.app))
        add(search.streams[0].capture, [Record(0, rb'{"[/x]\u001b":"[red]\u202e"}')])
        await until(pilot, r"[red]\u202e")
        assert "\x1b" not in screen_text(pilot.app)
        await pilot.press("G", "plus")
        assert await until(pilot, lambda: pilot.app.results) == [Field.json(["[/x]\x1b"])]


async def test_a_field_found_by_name_leads_to_its_top_values_and_on_to_a_term(search_of):
    async with show(FieldsDialog(await search_of(payments(100)), [])) as pilot:
        await pilot.press("slash")
        await type_text(pilot, "CITY")
        await until(pilot, "▸.customer.city")
        await pilot.press("enter")
        await until(pilot, "▸Porto")
        await pilot.press("enter")
        assert await until(pilot, lambda: pilot.app.results) == [".customer.city=Porto"]


async def test_a_path_that_the_sample_lacks_can_still_be_asked_for(search_of):
    search = await search_of([])
    async with show(FieldsDialog(search, [])) as pilot:
        await until(pilot, "No records have been looked at yet")
        await pilot.press("slash")
        await type_text(pilot, ".error")
        await pilot.press("enter")
        add(search.streams[0].capture, payments(1))
        await until(pilot, "not seen in the sample")
        await pilot.press("down", "equals_sign")
        assert await until(pilot, lambda: pilot.app.results) == [".error=*"]
