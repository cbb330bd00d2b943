"""What a narrow window tells a new user during an incident: the next keys, and lines that say something."""

import json
import re

import pytest

from k2tui.model import Window
from k2tui.reading import Plan
from k2tui.tui import help_pages
from k2tui.units import iso
from tests.tui.harness import press, screen_text, until
from tests.tui.running import REPLAY, context, running, settings_for, settled

NARROW = (80, 24)
HOUR_MS = 3_600_000


@pytest.fixture(autouse=True)
def _incident(k2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = k2.now_ms() - HOUR_MS // 2

    def request(number):
        fails = number % 4 == 0
        fields = {"id": f"req_{number:04}", "path": "/api/checkout/confirm/card" if fails else "/api/cart"}
        content = {"request": fields, "response": {"status": 502 if fails else 200}}
        return start + number * 1000, json.dumps(content).encode(), {}

    k2.add_stream("edge_requests", map(request, range(200)))
    line = f"{iso(start)} ERROR [billing] the charge failed for req_0000\nTraceback (most recent call last):"
    k2.add_stream("app_logs", [(start + 20, line.encode(), {"host": "web-3"})])


def footer(pilot):
    return screen_text(pilot.app).splitlines()[-1]


async def filtered(pilot, text):
    context(pilot).set_filter(text)
    await settled(pilot)


async def test_a_mark_adds_saving_to_the_footer_and_takes_no_key_away_from_the_search(k2):
    async with running(settings_for(k2, "edge_requests"), plan=REPLAY, size=NARROW) as pilot:
        await settled(pilot)
        await until(pilot, lambda: "/ filter  W what changed  enter open" in footer(pilot))
        await press(pilot, "g", "space", "k")
        await until(pilot, lambda: "e share  / filter" in footer(pilot))
        await filtered(pilot, "response.status=502")
        await press(pilot, "G")
        await until(pilot, lambda: "e share  W why  enter open" in footer(pilot))


@pytest.mark.parametrize(
    ("keys", "page"),
    [
        ("", help_pages.RECORDS),
        ("1", help_pages.STREAMS),
        ("2", help_pages.SUBSCRIPTIONS),
        ("/", help_pages.FILTER),
        ("enter", help_pages.RECORD),
        ("i", help_pages.HISTOGRAM),
        ("W", help_pages.EXPLAIN),
        ("ctrl+l W", help_pages.CHANGES),
        ("#", help_pages.DESCRIBE),
        ("enter #", help_pages.TOP),
        ("M", help_pages.PATTERNS),
        ("H", help_pages.HEALTH),
        ("e", help_pages.SHARING),
    ],
    ids=lambda value: value if isinstance(value, str) else value.title,
)
async def test_each_screen_has_its_own_help_on_one_small_page(k2, keys, page):
    async with running(settings_for(k2, "edge_requests"), plan=REPLAY, size=NARROW) as pilot:
        await settled(pilot)
        await filtered(pilot, "response.status=502")
        await press(pilot, *keys.split())
        await pilot.pause()
        await press(pilot, "f1")
        await until(pilot, f"Help: {page.title} ")
        text = screen_text(pilot.app)
        assert "For example: " in text
        assert [key for key in page.keys.split() if f"│  {key} " not in text] == []
        await press(pilot, "tab")
        await until(pilot, "MOVING")


async def test_a_finding_is_shown_whole_before_its_bars_are(k2):
    async with running(settings_for(k2, "edge_requests"), plan=REPLAY, size=NARROW) as pilot:
        await settled(pilot)
        await filtered(pilot, "response.status=502")
        await press(pilot, "W")
        await until(pilot, re.compile(r'0% +request\.path is "/api/checkout/confirm/card" '))


async def test_a_time_that_is_already_written_out_is_explained_by_its_age(k2):
    plan = Plan(Window(k2.now_ms() - 3 * HOUR_MS), replay=True)
    async with running(settings_for(k2, "edge_requests"), plan=plan, size=NARROW) as pilot:
        await settled(pilot)
        await filtered(pilot, "req_0000")
        await press(pilot, "*")
        await until(pilot, " 3h ago")


async def test_a_log_line_starts_at_its_level_and_is_quoted_in_the_timeline(k2, tmp_path):
    async with running(settings_for(k2, "app_logs"), plan=REPLAY, size=NARROW) as pilot:
        await until(pilot, "… ERROR [billing] the charge failed")
        await settled(pilot)
        await press(pilot, "m")
        await until(pilot, "Keep")
        await press(pilot, *"first", "enter", "e")
        await until(pilot, "● Markdown")
        await press(pilot, "enter")
        await until(pilot, "Saved 1 record")
    [page] = tmp_path.glob("*.md")
    [row] = [line for line in page.read_text().splitlines() if line.startswith("| 1 |")]
    assert r"ERROR \[billing\] the charge failed for req_0000" in row


async def test_a_timeline_across_streams_says_what_each_record_is(k2):
    async with running(settings_for(k2), all_streams=True, plan=REPLAY, size=NARROW) as pilot:
        await settled(pilot)
        await filtered(pilot, "req_0000")
        await until(pilot, "edge_requests  502 /api/checkout/confirm/card  ")
        await until(pilot, "app_logs       … ERROR [billing] the charge failed")
        await press(pilot, "g", "m")
        await until(pilot, "Keep")
        await press(pilot, *"the first one to fail", "enter")
        await until(pilot, "edge_requests  502 /api/checkout/conf…  the first one to fail")


async def test_the_first_screen_leads_to_health_and_out_and_health_keeps_a_name_whole(k2):
    k2.streams["edge_requests"].subscribe("warehouse-loader")
    async with running(settings_for(k2), size=NARROW) as pilot:
        await until(pilot, lambda: "H health" in footer(pilot) and "q quit" in footer(pilot))
        await press(pilot, "H")
        await until(pilot, "edge_requests warehouse-loader ")
