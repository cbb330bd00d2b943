"""`W` with no filter: from the first screen to the account's changes, their records, the why and a note."""

from k2tui.query.changes import watch
from tests.cli.test_changes import entries
from tests.query.test_changes import AT, MINUTE, between, fail_in_osaka, traffic
from tests.tui.harness import press, screen_text, until
from tests.tui.running import REPLAY, context, listed, running, settings_for, settled, view


async def test_from_the_first_screen_to_the_records(k2):
    start = k2.now_ms() - 180 * MINUTE
    k2.add_stream("edge", entries(traffic(between(fail_in_osaka), start=start)))
    beacons = traffic(start=start, seed=1)[: 150 * 25]
    k2.add_stream("beacons", entries(beacons))
    async with running(settings_for(k2), size=(100, 30)) as pilot:
        workspace = context(pilot).workspace
        await until(pilot, "W what changed")
        await press(pilot, "W")
        await until(pilot, "This reads 2 streams")
        await until(pilot, "to download")
        assert workspace.feeds == []
        await press(pilot, "enter")
        await until(pilot, "2 changes in 2 streams")
        assert "went silent" in screen_text(pilot.app)

        await press(pilot, "m")
        await until(pilot, "Noted on a record of beacons")
        [mark] = next(feed for feed in workspace.feeds if feed.title == "beacons").marks.captured
        assert mark.record == beacons[-1]
        assert mark.note.startswith("went silent: 1,")

        await press(pilot, "down", "enter")
        await until(pilot, lambda: view(pilot).filter.text == ".status=500 .colo=osaka")
        await settled(pilot)
        assert view(pilot).title == "edge"
        assert 100 < len(listed(pilot)) < 200
        assert abs(view(pilot).selected.record.timestamp_ms - start - AT * MINUTE) < 4 * MINUTE

        await press(pilot, "ctrl+l", "W")
        await until(pilot, "2 changes in 2 streams")
        assert "▸2" in screen_text(pilot.app)  # where the user left it
        await press(pilot, "W")
        await until(pilot, "What is different")
        assert "since:" in view(pilot).filter.text


async def test_a_tabs_changes_follow_new_records(k2, monkeypatch):
    monkeypatch.setattr(watch, "_REFRESH_SECONDS", 0.1)
    records = traffic(start=k2.now_ms() - 180 * MINUTE)
    stream = k2.add_stream("edge", entries(records[: 160 * 25]))
    k2.add_stream("other")
    async with running(settings_for(k2, "edge"), plan=REPLAY) as pilot:
        await settled(pilot)
        await press(pilot, "W")
        await until(pilot, "went silent")
        assert [feed.title for feed in context(pilot).workspace.feeds] == ["edge"]
        stream.append(entries(records[160 * 25 :]))
        await until(pilot, "No change was found in 1 stream")
        await press(pilot, "a")
        await until(pilot, "This reads 2 streams")


async def test_a_masked_change_leads_to_its_records(k2):
    def flood(event, random):
        if random.random() < 0.4:
            event["user"] = "bob@corp.example"

    k2.add_stream("logins", entries(traffic(between(flood), start=k2.now_ms() - 180 * MINUTE)))
    async with running(settings_for(k2, "logins"), plan=REPLAY) as pilot:
        await settled(pilot)
        await press(pilot, "X", "W")
        await until(pilot, "@masked.example surged")
        assert "bob@" not in screen_text(pilot.app)
        await press(pilot, "enter")
        await until(pilot, lambda: "@masked.example" in view(pilot).filter.text)
        await settled(pilot)
        assert 500 < len(listed(pilot)) < 700
