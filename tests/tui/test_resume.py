"""What is kept for `--resume`, and what a resumed run shows."""

import pytest

from k2tui.capture import encode_lines
from k2tui.config import Paths, Settings
from k2tui.errors import FileError, UsageError
from k2tui.model import Record
from k2tui.scanning.request import time_rules_of
from k2tui.workspace.report import view_command
from k2tui.workspace.resume_file import claim_latest, kept_runs
from tests.masking.planted import EMAIL
from tests.tui.harness import press, screen_text, type_text, until
from tests.tui.running import REPLAY, context, listed, running, settings_for, settled, view

SESSION = "opaque77session"


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def orders(k2):
    """The last three records are identical."""
    now = k2.now_ms()
    first = b'{"user":"%b","secret":"%b","status":500}' % (EMAIL.encode(), SESSION.encode())
    return k2.add_stream("orders", [(now - 9000, first, {}), *[(now - 5000, b"twin content", {})] * 3])


def kept_files():
    return list(Paths.default().resume.glob("*/run.json"))


def resumed(settings=None):
    ended = claim_latest(kept_runs(Paths.default()))
    return running(settings, resumed=ended, files=ended.run.files)


def marks(pilot, tab=0):
    return dict(context(pilot).workspace.feeds[tab].stream.marks)


async def note_rows(pilot, notes):
    await settled(pilot)
    for row, note in notes.items():
        view(pilot).feeds[0].marks.mark(row, note)


async def test_tabs_filters_and_marks_come_back_and_saving_deletes_the_file(k2, orders):
    k2.add_stream("emails", [(k2.now_ms() - 1000, b"sent", {})])
    async with running(settings_for(k2, "orders"), streams=("orders", "emails"), plan=REPLAY) as pilot:
        await settled(pilot)
        await press(pilot, ">")
        await note_rows(pilot, {0: "", 2: f"the second twin {k2.token}"})
        context(pilot).set_filter('holds("twin") since:1h')
        await settled(pilot)
        wanted = view(pilot).filter
    [text] = [path.read_text() for path in kept_files()]
    assert not any(word in text for word in ("twin content", EMAIL, k2.token))

    async with resumed(settings_for(k2)) as pilot:
        await settled(pilot)
        assert [tab.title for tab in context(pilot).workspace.views] == ["all", "orders", "emails"]
        assert (view(pilot).title, view(pilot).filter.window) == ("orders", wanted.window)
        assert view(pilot).filter.conditions == wanted.conditions
        assert marks(pilot) == {0: "", 2: "the second twin ***"}
        assert len(kept_files()) == 1
        await press(pilot, "S")
        await until(pilot, "Save the investigation")
        await press(pilot, "ctrl+s")
        await until(pilot, lambda: not kept_files())


async def test_a_tail_is_read_again_from_where_it_began(k2, orders):
    async with running(settings_for(k2, "orders")) as pilot:
        await settled(pilot)
        orders.append([(k2.now_ms(), b"new", {})])
        await until(pilot, lambda: listed(pilot))
        await note_rows(pilot, {0: "live"})
    async with resumed(settings_for(k2)) as pilot:
        await settled(pilot)
        assert [record.content for record in listed(pilot)] == [b"new"]
        assert marks(pilot) == {0: "live"}


@pytest.mark.parametrize("text", [EMAIL, SESSION, "password~hunter2", "name=Zaphod"])
async def test_a_filter_with_a_secret_is_left_out(k2, orders, text):
    settings = settings_for(k2, "orders", mask_fields=("name",))
    async with running(settings, plan=REPLAY, filter=text) as pilot:
        await note_rows(pilot, {0: "here"})
    assert text not in kept_files()[0].read_text()
    async with resumed(settings_for(k2)) as pilot:
        await until(pilot, "held a secret")


@pytest.mark.parametrize("what_is_gone", ["the record", "the stream"])
async def test_a_note_whose_record_is_gone_is_shown_and_can_be_saved(k2, orders, tmp_path, what_is_gone):
    async with running(settings_for(k2, "orders"), plan=REPLAY) as pilot:
        await note_rows(pilot, {0: "the first failure"})
    if what_is_gone == "the record":
        k2.advance(31 * 86_400)
    else:
        k2.delete_stream(orders)
    async with resumed(settings_for(k2)) as pilot:
        await until(pilot, "✎ the first failure")
        await press(pilot, "escape", "e")
        await until(pilot, "[x] Mask")
        await press(pilot, "ctrl+s")
        await until(pilot, lambda: not kept_files())
    [timeline] = tmp_path.glob("*.md")
    assert "(record not found) | the first failure" in timeline.read_text()


@pytest.mark.parametrize(("lines_cut", "expected"), [(0, {1: "b", 3: "d"}), (1, {0: "b", 2: "d"})])
async def test_the_notes_on_a_log_find_their_lines_even_if_it_was_trimmed(tmp_path, lines_cut, expected):
    lines = ["start\n", "same\n", "other\n", "same\n"]
    (path := tmp_path / "app.log").write_text("".join(lines))
    async with running(file=path) as pilot:
        await note_rows(pilot, {1: "b", 3: "d"})
    path.write_text("".join(lines[lines_cut:]))
    async with resumed() as pilot:
        await until(pilot, "Resumed 2 notes")
        assert marks(pilot) == expected


async def test_a_log_is_opened_and_resumed_with_the_time_field_and_zone_that_were_given(tmp_path):
    (path := tmp_path / "jobs.ndjson").write_text('{"sent":"1970-01-02 02:00"}\n{"sent":"1970-01-02 01:00"}')
    times = [25 * 3_600_000, 24 * 3_600_000]
    async with running(file=path, file_times=time_rules_of("sent", "+01:00")) as pilot:
        await until(pilot, "newest first")
        await note_rows(pilot, {1: "b"})
        assert [record.timestamp_ms for record in listed(pilot)] == times
        assert view_command(view(pilot), 0).text.endswith("--time-field sent --time-zone +01:00")
    async with resumed() as pilot:
        await until(pilot, "Resumed 1 note")
        await settled(pilot)
        assert [record.timestamp_ms for record in listed(pilot)] == times


async def test_two_apps_keep_their_own_notes_and_a_damaged_file_is_named_and_kept(tmp_path):
    (path := tmp_path / "saved.ndjson").write_bytes(encode_lines([Record(1000, b"a"), Record(2000, b"b")]))
    async with running(file=path) as first:
        await note_rows(first, {0: "first"})
        async with running(file=path) as second:
            await note_rows(second, {1: "second"})
            await until(second, lambda: len(kept_files()) == 2)
            with pytest.raises(UsageError, match="still running"):
                claim_latest(kept_runs(Paths.default()))
    [damaged] = [kept for kept in kept_files() if "second" in kept.read_text().replace(str(tmp_path), "")]
    damaged.write_text(cut := damaged.read_text()[:-20])

    [problem] = kept_runs(Paths.default()).problems
    assert f"{damaged} is damaged" in str(problem)
    async with resumed() as pilot:
        await until(pilot, "damaged")
        assert marks(pilot) == {0: "first"}
        await press(pilot, "q", "d")
    with pytest.raises(FileError):
        claim_latest(kept_runs(Paths.default()))
    assert [kept.read_text() for kept in kept_files()] == [cut]


async def test_a_cancelled_draft_is_forgotten_and_a_folder_that_cannot_be_written_is_reported(tmp_path):
    (path := tmp_path / "app.log").write_text("a line\n")
    async with running(Settings(), file=path) as pilot:
        await settled(pilot)
        await type_text(pilot, "mdraft")
        await until(pilot, kept_files)
        await press(pilot, "escape")
        await until(pilot, lambda: not kept_files())
        Paths.default().resume.rmdir()
        Paths.default().resume.touch()
        await press(pilot, "space")
        await until(pilot, lambda: "Cannot write in" in screen_text(pilot.app))
