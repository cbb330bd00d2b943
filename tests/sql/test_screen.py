"""The SQL screen, through the whole app."""

import json
import re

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
        await until(pilot, 'Records over time, by "event-type"')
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
        await until(pilot, lambda: view(pilot).filter.text == '.customer.city="Lisbon"')
        await settled(pilot)
        assert len(listed(pilot)) == 250

        await run(
            pilot, "select version, count(*) from matches where id > 900 group by 1 order by 2", "▸4.12"
        )
        await press(pilot, "enter")
        await until(pilot, "1 row in")
        await press(pilot, "escape")
        await until(pilot, "▸4.12")
        await press(pilot, "enter")
        await until(pilot, "1 row in")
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
            "● 4.11  ● 4.12",
        )
        assert re.search("[⠁-⣿]{20}", screen_text(pilot.app))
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


def test_the_page_has_every_key_of_the_screen():
    listed_keys = set(
        re.findall(r"`(.+?)`", page("sql.md").partition("## In the app")[2].partition("\n## ")[0])
    )
    moves = {"j", "k", "ctrl+d", "ctrl+u", "pgup", "pgdn", "g", "G", "home", "end"}  # as in every list
    keys = {key for each in bindings_of(SqlScreen, SqlEditor, SqlRows) for key in spelled(each.key)}
    assert keys - moves - listed_keys == set()
