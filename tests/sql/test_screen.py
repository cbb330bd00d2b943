"""The SQL screen, through the whole app."""

import json
import re
from zoneinfo import ZoneInfo

import duckdb
import pytest

from k2tui.capture import encode_lines
from k2tui.tui.screens.sql.editor import SqlEditor
from k2tui.tui.screens.sql.rows import SqlRows
from k2tui.tui.screens.sql.screen import SqlScreen
from k2tui.tui.text import bindings_of, spelled
from tests.support.captures import payments
from tests.support.docs import page
from tests.tui.harness import press, screen_text, type_text, until
from tests.tui.running import context, listed, running, settled, view


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pay.ndjson").write_bytes(encode_lines(payments(1000)))
    return running(files=[tmp_path / "pay.ndjson"], size=(80, 24))


async def run(pilot, query, expected):
    await type_text(pilot, f":{query}")
    await press(pilot, "enter")
    await until(pilot, expected)


def query_text(pilot):
    return pilot.app.screen.query_one(SqlEditor).text


async def test_a_query_is_completed_mended_and_followed_to_its_records(app):
    async with app as pilot:
        await settled(pilot)
        await press(pilot, ":")
        await until(pilot, "Duplicates of id in pay")
        await type_text(pilot, "select cit")
        await until(pilot, "tab  customer.city varchar")
        await press(pilot, "tab", *", count(idd) from p", "tab", *" group by all order by 1", "enter")
        await until(pilot, "Did you mean id?")
        await press(pilot, "backspace")  # the cursor was put at the end of the fault
        await until(pilot, lambda: "Did you mean" not in screen_text(pilot.app))
        await press(pilot, "enter")
        await until(pilot, lambda: re.search(r"▸Lisbon +250\b", screen_text(pilot.app)))
        assert "Covers 1,000 records of pay" in screen_text(pilot.app)
        await press(pilot, "enter")
        await until(pilot, "customer.city: Lisbon")
        await press(pilot, "enter")
        await until(pilot, lambda: view(pilot).filter.text == '.customer.city="Lisbon"')
        await settled(pilot)
        assert len(listed(pilot)) == 250

        await run(pilot, "select id from matches where id > 990 order by 1", "▸992")
        await press(pilot, "=")
        await until(pilot, "id: every value")
        await press(pilot, "enter")
        await until(pilot, lambda: view(pilot).filter.text == '.customer.city="Lisbon" .id in (992,996)')
        await settled(pilot)
        assert len(listed(pilot)) == 2

        await run(pilot, "select version from pay where id = 904", "1 row in")
        await press(pilot, "enter")
        await until(pilot, lambda: pilot.app.screen is context(pilot).screen)
        assert view(pilot).selected.record.json()["id"] == 904

        await press(pilot, ":", "up", "up")
        await until(pilot, lambda: query_text(pilot).startswith("select customer.city, count(id) from pay"))


async def test_long_answers_scroll_chart_cancel_and_export(app, tmp_path):
    async with app as pilot:
        await settled(pilot)
        await run(pilot, "select count(*) from range(1e15::bigint) r(n) where n % 7 = 9", "Running")
        await press(pilot, "escape")
        await until(pilot, "Cancelled.")
        await press(pilot, "f7", *"select n, '[b]' || chr(27) || n t from range(300000) r(n)", "enter")
        await until(pilot, "300,000 rows in")
        await press(pilot, "G")
        await until(pilot, r"▸299999  [b]\x1b299999")
        await run(pilot, "select repeat('a', 40) a, repeat('b', 30) b, 60.25 c", "bbb  60…│")
        await press(pilot, "l")
        await until(pilot, "bbb  60.25")

        await run(
            pilot,
            "select time_bucket(interval 1 minute, _time) t, version, count(*) n from pay"
            " group by all order by all",
            re.compile(r" 4\.12 +8 [▁-█·]{20}"),
        )
        await until(pilot, "12:00–12:01 UTC  n")
        await press(pilot, "e", "down", "enter")
        await until(pilot, "Saved 27 rows")
        [saved] = tmp_path.glob("query-*.ndjson")
        assert json.loads(saved.read_text().splitlines()[1]) == {
            "t": "2026-09-23T12:00:00.000Z",
            "version": "4.12",
            "n": 8,
        }

        await press(pilot, "q", "/", *"id<3", "enter")
        await settled(pilot)
        await press(pilot, "e", "tab", "tab", "ctrl+u", *"few.parquet", "enter")
        await until(pilot, "Saved 3 records")
    with duckdb.connect() as connection:
        table = connection.read_parquet(str(tmp_path / "few.parquet"))
        assert table.select("id, customer.city, _headers.version, _content").fetchall()[2:] == [
            (2, "Porto", "4.12", '{"id":2,"customer":{"city":"Porto"}}')
        ]


async def test_a_key_that_comes_before_the_answer_is_laid_out_still_scrolls(app, monkeypatch):
    show = SqlRows.show

    def show_and_go_to_the_end(rows, *arguments):
        show(rows, *arguments)
        rows.action_last()

    async with app as pilot:
        await settled(pilot)
        await run(pilot, "select 1 n", "1 row in")
        monkeypatch.setattr(SqlRows, "show", show_and_go_to_the_end)
        await run(pilot, "select n from range(5000) r(n)", "▸4999")


async def test_a_time_with_no_zone_is_not_shifted_to_the_zone_on_display(app):
    async with app as pilot:
        await settled(pilot)
        context(pilot).records.set_zone(ZoneInfo("America/New_York"))
        query = "select _time at time zone 'Asia/Tokyo' tokyo, _time, id from pay limit 2"
        await run(pilot, query, "▸2026-09-23T21:00:00.000  2026-09-23T08:00:00.000-04:00")
        await until(pilot, "21:00:00–21:00:01  id")


async def test_measures_share_a_scale_unless_one_would_be_flat(app):
    async with app as pilot:
        await settled(pilot)
        await run(pilot, "select _time, id a, id * 99 b from pay limit 5", "a, b, a scale each")
        await run(pilot, "select _time, id a, id * 2 c from pay limit 5", re.compile(r"UTC  a, c +│"))


def test_the_page_has_every_key_of_the_screen():
    listed_keys = set(
        re.findall(r"`(.+?)`", page("sql.md").partition("## In the app")[2].partition("\n## ")[0])
    )
    moves = {"j", "k", "ctrl+d", "ctrl+u", "pgup", "pgdn", "g", "G", "home", "end"}  # as in every list
    keys = {key for binding in bindings_of(SqlScreen, SqlEditor, SqlRows) for key in spelled(binding.key)}
    assert keys - moves - listed_keys == set()
