"""An incident across streams in the whole app: tabs, `all`, `*`, notes, saving, and asking before a loss."""

import base64
import json
import re
import shlex

import pytest

from k2tui.capture import encode_lines
from k2tui.model import Record, Window
from k2tui.reading import Plan
from k2tui.tui.context import Outcome
from k2tui.workspace import investigation
from k2tui.workspace.marks import Mark
from tests.support.captures import START_MS
from tests.tui.harness import press, screen_text, until
from tests.tui.running import REPLAY, context, listed, running, settings_for, settled, view

MINUTE = 60_000


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SSH_TTY", "1")  # so that a copy goes to the app's own clipboard


@pytest.fixture
def shop(k2):
    """Order 1001 passes through three streams half an hour ago, beside near misses and older records."""
    now = k2.now_ms()

    def stream(name, *records):
        return k2.add_stream(name, [(now - ago * MINUTE, text.encode(), {}) for ago, text in records])

    stream("emails", (200, "Receipt for 1001"), (28, "Receipt for ord_1001"), (5, "Receipt for 10012"))
    stream("orders", (180, '{"id":7,"status":"old"}'), (30, '{"id":1001,"status":"created"}'))
    stream("payments", (29, '{"ref":"1001","status":"paid"}'), (20, '{"ref":"21001","status":"paid"}'))
    return Plan(Window(now - 60 * MINUTE), replay=True)


def contents(pilot):
    return [record.text() for record in listed(pilot)]


async def test_a_new_tab_takes_the_window_and_all_merges_live_while_the_others_are_hidden(k2, shop):
    async with running(settings_for(k2, "orders"), plan=shop) as pilot:
        await settled(pilot)
        await until(pilot, "payments")
        await press(pilot, "1", "g", "enter")
        await until(pilot, "all │ orders │ emails")
        await until(pilot, "Records ─ 2 ")
        await press(pilot, ">")
        k2.streams["orders"].append([(k2.now_ms(), b'{"status":"new"}', {})])
        await until(pilot, "Records ─ 4 in 2 streams")
        rows = [("orders", "created"), ("emails", "Receipt"), ("emails", "Receipt"), ("orders", "new")]
        await until(pilot, lambda: re.findall(r"\.\d{3}  (\w+) +(\w+)", screen_text(pilot.app)) == rows)

        await pilot.click("#header", (screen_text(pilot.app).index("emails"), 0))
        await until(pilot, "Records ─ 2 ")
        disk = view(pilot).feeds[0].capture.cap
        await press(pilot, "ctrl+w")
        await until(pilot, "k2tui  orders")
        await until(pilot, lambda: not k2.streams["emails"].names())
        await until(pilot, lambda: disk.captures == [view(pilot).feeds[0].capture])


async def test_a_value_is_found_everywhere_and_a_full_stream_does_not_stop_the_rest(k2, shop):
    full = k2.add_stream("stock")
    for number in range(100):
        full.subscribe(f"consumer-{number}")
    async with running(settings_for(k2, "orders"), plan=shop) as pilot:
        await settled(pilot)
        await until(pilot, "Streams 4/20")
        await press(pilot, "enter", "*")
        await until(pilot, "This reads 3 streams: emails, payments, stock.")
        await until(pilot, "records to download")
        assert k2.audit.requests["create_subscription"] == 1
        await press(pilot, "enter")
        await until(pilot, "3 of 5 in 4 streams")
        await until(pilot, "✗ stock: ")
        assert [text[:13] for text in contents(pilot)] == ['{"id":1001,"s', '{"ref":"1001"', "Receipt for o"]
        await until(pilot, lambda: view(pilot).selected.feed.title == "orders")
        assert "stock: The read failed" in " ".join(view(pilot).search.caveats)
        assert k2.audit.requests["create_subscription"] == 4


async def test_widening_keeps_the_filter_the_notes_and_the_place_even_among_identical_records(k2):
    now = k2.now_ms()
    k2.switches.batch_records = 3
    k2.add_stream("orders", [(now - ago * MINUTE, b"same", {}) for ago in [180] * 5 + [30] * 5])
    async with running(
        settings_for(k2, "orders"), plan=Plan(Window(now - 60 * MINUTE), replay=True)
    ) as pilot:
        await settled(pilot)
        await press(pilot, *"/same", "enter")
        await settled(pilot)
        await press(pilot, "g", "j", "m", *"the second", "enter", "j", "j", "r", *"4h", "enter")
        await until(pilot, "10 of 10 · 1 marked")
        await until(pilot, "the second")
        await until(pilot, lambda: view(pilot).selected.row == 8)
        assert view(pilot).feeds[0].stream.marks == {6: "the second"}

        await press(pilot, "r", *"5m", "enter")
        await until(pilot, "kept for a timeline: 1 mark")
        await press(pilot, "q")
        await until(pilot, "Not saved: 1 note.")
        await press(pilot, "escape", "r", *"1h", "enter")
        await until(pilot, lambda: view(pilot).feeds[0].stream.marks == {1: "the second"})


async def test_quitting_offers_to_save_and_the_file_brings_it_all_back_with_no_account(k2, shop, tmp_path):
    async with running(settings_for(k2), streams=("orders", "payments"), plan=shop) as pilot:
        await settled(pilot)
        await press(pilot, *"/status=paid", "enter")
        await settled(pilot)
        await press(pilot, "g", "m", *"charged [b]here", "enter", "q")
        await until(pilot, "Not saved: 1 note.")
        await press(pilot, "enter")
        await until(pilot, "Everything: 3 records from 2 streams")
        await press(pilot, "enter")
        await until(pilot, lambda: pilot.app.return_value is Outcome.QUIT)
    [saved] = tmp_path.iterdir()
    lines = [json.loads(line) for line in saved.read_bytes().splitlines()]
    assert [(line["stream"], line.get("note")) for line in lines] == [
        ("orders", None),
        ("payments", "charged [b]here"),
        ("payments", None),
    ]
    async with running(file=saved) as pilot:
        await until(pilot, "2 of 3 in 2 streams · 1 marked")
        await until(pilot, re.compile(r"▸●.*payments .*charged \[b\]here"))
        assert context(pilot).records.box.text == "status=paid"
        await until(pilot, "All cover")
        assert "– now" not in screen_text(pilot.app)
        await press(pilot, "q")
        await until(pilot, lambda: pilot.app.return_value is Outcome.QUIT)


async def test_a_slow_download_is_not_dropped_unasked_but_ctrl_c_asks_nothing(k2, shop, monkeypatch):
    monkeypatch.setattr(investigation, "SLOW_DOWNLOAD_S", 0)
    async with running(settings_for(k2, "orders"), plan=shop) as pilot:
        await settled(pilot)
        await press(pilot, "q")
        await until(pilot, "Not saved: 1 record from orders that took")
        await press(pilot, "escape", "ctrl+c")
        await until(pilot, lambda: not pilot.app.is_running)


async def test_the_timeline_has_the_notes_in_order_and_a_command_that_shows_them_again(k2, shop, tmp_path):
    async with running(settings_for(k2), all_streams=True, plan=shop, filter="1001") as pilot:
        await settled(pilot)
        await press(pilot, "g", "j", "j", "m", *"a|b <i>*x*", "enter", "g", "space", "e")
        await until(pilot, "● Markdown")
        await press(pilot, "enter")
        await until(pilot, "Saved 2 records")
        assert not investigation.unsaved_work(view(pilot).feeds)
    [page] = [path.read_text() for path in tmp_path.glob("all-*.md")]
    assert re.findall(r"^\| \d \| \S+ \| (.*) \|$", page, re.MULTILINE) == [
        "+0.000s | orders | created | ",
        r"+120.000s | emails | Receipt for ord_1001 | a\|b \<i\>\*x\*",
    ]
    assert re.search(
        r"```sh\nk2tui -s emails -s orders -s payments --since \S+ --until \S+ -f 1001 --mask\n```", page
    )
    assert '```json\n{"id":1001,"status":"created"}\n```' in page


async def test_the_copied_command_decodes_the_field_that_was_decoded_and_is_shown(k2, run):
    bodies = [base64.b64encode(b'{"city":"%s"}' % city) for city in (b"Porto", b"Faro")]
    k2.add_stream("orders", [(k2.now_ms() - MINUTE, b'{"body":"%s"}' % body, {}) for body in bodies])
    async with running(settings_for(k2, "orders"), plan=REPLAY) as pilot:
        await settled(pilot)
        await press(pilot, "enter", "b", *"/.body.city=Porto", "enter")
        await until(pilot, "1 of 2")
        await press(pilot, "c")
        _, *words = shlex.split(await until(pilot, lambda: pilot.app.clipboard))
        await until(pilot, "k2tui -s orders --since")
        shown = contents(pilot)
    assert [line["content"] for line in run("replay", *words, "--json").objects] == shown


async def test_now_is_k2s_clock_for_the_window_and_for_the_filter(k2):
    k2.advance(-180 * 60)
    k2.add_stream("orders", [(k2.now_ms() - ago * MINUTE, b"%d" % ago, {}) for ago in (150, 90, 30)])
    async with running(
        settings_for(k2, "orders"), plan=REPLAY, times=("2h", None), filter="since:1h"
    ) as pilot:
        await until(pilot, "This machine's clock is 3h")  # first, since a notice does not stay
        await until(pilot, "1 of 2")
        assert contents(pilot) == ["30"]


async def test_a_time_of_day_is_the_last_that_a_file_holds(tmp_path):
    records = [Record(START_MS + hour * 60 * MINUTE, b"%d" % hour) for hour in range(-4, 4)]  # 08:00 to 15:00
    (path := tmp_path / "old.ndjson").write_bytes(encode_lines(records))
    async with running(file=path, filter="since:10:00 until:10:30") as pilot:
        await until(pilot, "1 of 8")
        assert contents(pilot) == ["-2"]


async def test_a_narrow_window_drops_the_size_and_the_content_before_the_users_columns(tmp_path):
    content = json.dumps({name: name * 3 for name in ("alpha", "bravo", "charlie", "delta")}).encode()
    (path := tmp_path / "wide.ndjson").write_bytes(encode_lines([Record(0, content)]))
    async with running(file=path, size=(80, 24)) as pilot:
        await settled(pilot)
        await press(pilot, "enter")
        for expected in ("ALPHA SIZE CONTENT", "ALPHA BRAVO CONTENT", None, "ALPHA BRAVO CHARLIE DELTA │"):
            await press(pilot, "+", "j")
            if expected:
                await until(
                    pilot, lambda e=expected: f"TIME (UTC) {e}" in " ".join(screen_text(pilot.app).split())
                )
        assert "1970" not in screen_text(pilot.app)  # a record with no time shows none


async def test_no_single_key_loses_a_note(tmp_path):
    (path := tmp_path / "one.ndjson").write_bytes(encode_lines([Record(START_MS, b"x")]))
    async with running(file=path) as pilot:
        await settled(pilot)
        await press(pilot, "m", *"my finding", "enter", "space")
        await until(pilot, "The note is removed")
        await press(pilot, "space", "U")
        await until(pilot, "Not saved: 1 note.")
        await press(pilot, "enter")
        await until(pilot, lambda: len(pilot.app.screen_stack) == 1)
        assert view(pilot).feeds[0].stream.marks == {0: "my finding"}


async def test_a_quiet_stream_that_was_read_whole_does_not_narrow_what_all_covers(k2, shop):
    async with running(settings_for(k2), all_streams=True, plan=REPLAY) as pilot:
        await settled(pilot)
        assert view(pilot).progress().covered.since_ms < k2.now_ms() - 200 * MINUTE


@pytest.mark.parametrize(("age_minutes", "covers_minutes"), [(30, 300), (90, 60)])
async def test_retention_narrows_what_all_covers_only_in_an_older_stream(k2, age_minutes, covers_minutes):
    now = k2.now_ms()
    k2.add_stream("old", [(now - 200 * MINUTE, b"a", {})])
    k2.add_stream("new", [(now - MINUTE, b"b", {})], retention_seconds=3600).created_ms -= (
        age_minutes * MINUTE
    )
    plan = Plan(Window(now - 300 * MINUTE), replay=True)
    async with running(settings_for(k2), all_streams=True, plan=plan) as pilot:
        await settled(pilot)
        assert -1 <= covers_minutes - (now - view(pilot).progress().covered.since_ms) / MINUTE < 5


async def test_an_investigation_with_no_records_keeps_its_notes_and_its_filter(tmp_path):
    (path := tmp_path / "empty.ndjson").touch()
    finding = Mark(Record(START_MS, b"x"), "my finding")
    async with running(file=path, filter="timeout") as pilot:
        await settled(pilot)
        view(pilot).feeds[0].marks.add_strays([finding])
        await press(pilot, "e", "enter")
        await until(pilot, "Saved 1 record")
        await press(pilot, "S")
        await until(pilot, "Save the investigation")
        await press(pilot, "enter")
        await until(pilot, "k2tui open brings it back")
    assert "my finding" in next(tmp_path.glob("*.md")).read_text()
    async with running(file=next(tmp_path.glob("investigation-*"))) as pilot:
        await settled(pilot)
        [feed] = view(pilot).feeds
        assert (feed.title, len(feed.capture), feed.snapshot().error) == ("empty", 0, None)
        assert (feed.marks.strays, view(pilot).filter.text) == ([finding], "timeout")


async def test_a_saved_note_cannot_reach_the_terminal_from_its_text_box(tmp_path):
    (path := tmp_path / "one.ndjson").write_bytes(encode_lines([Record(START_MS, b"x")]))
    async with running(file=path) as pilot:
        await settled(pilot)
        view(pilot).feeds[0].marks.mark(0, note := "a\x1b[2Jb")
        await press(pilot, "m")
        await until(pilot, "[2Jb")
        assert "\x1b" not in screen_text(pilot.app)
        await press(pilot, "!", "enter")
        await until(pilot, lambda: view(pilot).feeds[0].stream.marks == {0: f"{note}!"})
