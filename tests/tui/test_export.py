import asyncio
import time
from types import SimpleNamespace

import pytest
from textual.widgets import Input

from k2tui.filters import Field
from k2tui.tui.screens.export import ExportDialog
from k2tui.workspace.report import ViewCommand
from tests.masking.planted import MASKING
from tests.support.captures import payments, records_in, workers
from tests.tui.harness import press, show, until
from tests.workspace.conftest import view_of

__all__ = ["view_of", "workers"]

RECORDS = payments(200)


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def tab(view_of):
    view = await view_of(RECORDS, filter="Lisbon")
    view.feeds[0].title, view.chosen_columns = "orders", [Field.header("version")]
    view.viewport.select(2)
    return view


def dialog(view, marks=()):
    for row in marks:
        view.feeds[0].marks.mark(row)
    workspace = SimpleNamespace(
        view_of=lambda feed: view, workers=view.search.workers, masking=None, masking_to_share=lambda: MASKING
    )
    return ExportDialog(workspace, view, lambda: ViewCommand("k2tui", []))


async def name_it(pilot, name):
    pilot.app.screen.query_one(Input).value = name
    await pilot.pause()


async def exported(pilot, *keys):
    await press(pilot, *keys)
    return (await until(pilot, lambda: pilot.app.results))[0].path


@pytest.mark.parametrize(
    ("marks", "keys", "expected"),
    [((), (), RECORDS[::4]), ((), ("down",), RECORDS), ((9, 3), (), [RECORDS[3], RECORDS[9]])],
)
async def test_enter_saves_the_marked_or_else_the_matching_records(tab, tmp_path, marks, keys, expected):
    async with show(dialog(tab, marks)) as pilot:
        path = await exported(pilot, *keys, "enter")
        await until(pilot, f"Saved {len(expected)} records")
    assert list(tmp_path.glob("orders-*.ndjson")) == [path]
    assert records_in(path) == expected


async def test_one_records_exact_bytes(tab):
    async with show(dialog(tab)) as pilot:
        await press(pilot, "up")
        await until(pilot, ".bin")
        path = await exported(pilot, "enter")
    assert path.read_bytes() == RECORDS[8].content


async def test_the_name_and_the_form_follow_each_other(tab):
    async with show(dialog(tab)) as pilot:
        await press(pilot, "tab", "down")
        await until(pilot, ".ndjson.gz")
        await name_it(pilot, "table.CSV")
        await until(pilot, "● CSV")
        path = await exported(pilot, "enter")
    assert path.read_text(encoding="utf-8-sig").startswith('"time","version","content"')


async def test_a_file_is_replaced_only_after_a_deliberate_yes(tab, tmp_path):
    (tmp_path / "old").write_text("mine")
    async with show(dialog(tab)) as pilot:
        await name_it(pilot, "old")
        await press(pilot, "enter")
        await until(pilot, "Replace the file?")
        await press(pilot, "enter")
        await until(pilot, lambda: len(pilot.app.screen_stack) == 2)
        assert (tmp_path / "old").read_text() == "mine"
        await press(pilot, "enter")
        await until(pilot, "Replace the file?")
        path = await exported(pilot, "ctrl+s")
    assert len(path.read_text().splitlines()) == 50


async def test_a_bad_place_is_explained_in_the_form(tab):
    async with show(dialog(tab)) as pilot:
        await name_it(pilot, "no/such")
        await press(pilot, "enter")
        await until(pilot, "There is no folder")
        assert pilot.app.screen.query_one(Input).value == "no/such"


async def test_escape_cancels_an_export_and_leaves_no_file(tab, tmp_path):
    blockers = [
        asyncio.create_task(tab.search.workers.scan(time.sleep, 1000))
        for _ in range(tab.search.workers.width)
    ]
    try:
        async with show(dialog(tab)) as pilot:
            await press(pilot, "enter")
            await until(pilot, "Looking for secrets")
            await press(pilot, "escape")
            await until(pilot, lambda: len(pilot.app.screen_stack) == 2)
            await press(pilot, "tab", "tab", "tab", "space", "ctrl+s")
            await until(pilot, lambda: list(tmp_path.iterdir()))
            await press(pilot, "escape")
            await until(pilot, lambda: len(pilot.app.screen_stack) == 2)
            assert (list(tmp_path.iterdir()), pilot.app.results) == ([], [])
    finally:
        for blocker in blockers:
            blocker.cancel()
