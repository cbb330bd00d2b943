"""Starting a subscription at a record, in the real app."""

import pytest

from tests.reading.harness import MINUTE
from tests.tui.harness import press, screen_text, until
from tests.tui.running import running, settings_for, settled


@pytest.mark.parametrize(("keys", "lag"), [((), 12), (("tab", "up"), 13)], ids=["just after", "at"])
async def test_a_stuck_consumer_gets_a_new_subscription_at_the_chosen_record(k2, keys, lag):
    stream = k2.add_stream("orders", [(k2.now_ms() - MINUTE, b"same", {})] * 20)
    stream.subscribe("billing", position=7)
    async with running(settings_for(k2, "orders"), size=(80, 24)) as pilot:
        await settled(pilot)
        await press(pilot, "2")
        await until(pilot, "billing")
        await press(pilot, "enter")
        await until(pilot, "Where is billing?")
        await press(pilot, "enter")
        await until(pilot, "billing is here")
        await press(pilot, "B")
        await until(pilot, "billing-2")
        await press(pilot, *keys, "enter")
        await until(pilot, "billing-2 is ready")
        assert "`earliest`" in screen_text(pilot.app)
        assert "dedupe" in screen_text(pilot.app)

    assert (stream.lag("billing-2"), stream.lag("billing")) == (lag, 13)
    assert "billing" not in k2.audit.touched


@pytest.mark.parametrize("saves", [True, False])
async def test_the_records_that_are_left_out_are_counted_and_saved(k2, run, tmp_path, monkeypatch, saves):
    monkeypatch.chdir(tmp_path)
    log = [(k2.now_ms() - MINUTE + place, b"\xff19.90 %d" % place, {"n": str(place)}) for place in range(40)]
    stream, again = k2.add_stream("orders", log), k2.add_stream("again")
    stream.subscribe("billing", position=7)
    async with running(settings_for(k2, "orders"), size=(80, 24)) as pilot:
        await settled(pilot)
        await press(pilot, "2")
        await until(pilot, "billing")
        await press(pilot, "enter")
        await until(pilot, "Where is billing?")
        await press(pilot, "enter")
        await until(pilot, "billing is here")
        await press(pilot, *["down"] * 17, "B")
        await until(pilot, "17 earlier records that billing has not acked")
        if not saves:
            await press(pilot, "tab", "tab", "space")
        await press(pilot, "ctrl+s")
        await until(pilot, "billing-2 is ready")
        assert ("Saved 17 records" in screen_text(pilot.app)) is saves

    assert stream.lag("billing-2") == 15
    files = list(tmp_path.glob("billing-unhandled-*.ndjson"))
    assert len(files) == saves
    if saves:
        assert run("produce", "-s", "again", "--no-id", "--file", files[0]).status == 0
        assert [record[1:] for record in again.records()] == [record[1:] for record in log[7:24]]
