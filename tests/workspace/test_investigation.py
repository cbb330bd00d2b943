"""Saving a workspace and opening it again."""

from random import Random

import pytest

from k2tui.capture import encode_lines
from k2tui.config import Paths, Settings
from k2tui.filters import EVERYTHING, Field
from k2tui.model import Decoding, Format, Gap, Record
from k2tui.query import FileFormat
from k2tui.reading import Phase
from k2tui.workspace.investigation import unsaved_work
from k2tui.workspace.marks import Mark
from k2tui.workspace.workspace import Workspace
from tests.released.records import RECORDS, RELEASES
from tests.support.captures import START_MS, all_records, filter_of, payments
from tests.support.waiting import caught_up, eventually

TEXTS = ["", "plain", 'a "quote"\\', "line\nfeed }\n", "Malmö \u202e 😀", "\x1b[31m"]


@pytest.fixture
async def workspace():
    async with Workspace(Settings(), Paths.default()) as opened:
        yield opened


async def reopen(workspace, *paths):
    workspace.close(workspace.feeds)
    workspace.set_filter(EVERYTHING)
    workspace.open_files(paths, None, with_filters=True)
    await eventually(lambda: workspace.view and workspace.feeds[0].snapshot().phase is not Phase.REPLAYING)
    await settle(workspace)


async def settle(workspace):
    for view in workspace.views:
        view.catch_up()
        await caught_up(view.search)


def records(feed):
    return all_records(feed.capture)


def state(workspace):
    """All that a user could tell two workspaces apart by."""
    feeds = [
        (
            feed.title,
            records(feed),
            dict(feed.stream.marks),
            feed.marks.strays,
            feed.capture.gaps,
            feed.decoding,
        )
        for feed in workspace.feeds
    ]
    views = [
        (
            view.title,
            (view.filter.conditions, view.filter.window, view.chosen_columns, view.progress().covered),
            view.selected and (view.selected.feed.title, view.selected.row),
            view.viewport.shows_neighbours,
            [(ref.feed.title, ref.row) for ref in view.viewport.matches.between(0, 10**9)],
        )
        for view in workspace.views
    ]
    return feeds, views, workspace.view.title


def random_record(random):
    content = random.choice(
        [random.randbytes(5), random.choice(TEXTS).encode(), b'{"n":%d}' % random.randrange(3)]
    )
    headers = {random.choice(TEXTS): random.choice(TEXTS) for _ in range(random.randrange(3))}
    return Record(START_MS + random.randrange(20), content, headers)  # with ties, copies and disorder


async def work_at_random(workspace, random):
    for feed in workspace.feeds:
        for row in random.sample(range(len(feed.capture)), random.randrange(2)):
            feed.marks.mark(row, random.choice(TEXTS))
        for row in random.sample(range(len(feed.capture) + 1), random.randrange(2)):
            feed.capture.mark(Gap("a lease expired", START_MS, START_MS + 5), row)
        feed.marks.add_strays([Mark(random_record(random), "dropped")] * random.randrange(2))
        decodings = [Decoding(), Decoding(Format.TEXT), Decoding(unwrap=(("a", 0),))]
        workspace.set_decoding(feed, random.choice(decodings))
    for view in random.sample(workspace.views, len(workspace.views)):
        workspace.show(view)
        workspace.set_filter(
            filter_of(random.choice(["", "n>0", "-is:marked", "until:2026-09-23T12:00:00.010Z"]))
        )
        workspace.set_columns(
            view, random.choice([None, [], [Field.parse('."odd key"'), Field.header("a b")]])
        )
        await settle(workspace)
        view.viewport.shows_neighbours = random.random() < 0.3
        view.viewport.select(random.randrange(30))


async def test_saving_and_opening_changes_nothing(workspace, tmp_path):
    for seed in range(25):
        random, sources = Random(seed), []
        for name in random.sample(["orders", "all", "a b", "é"], random.randint(1, 4)):
            sources.append(path := tmp_path / f"{name}.ndjson")
            path.write_bytes(encode_lines([random_record(random) for _ in range(random.randint(1, 30))]))
        await reopen(workspace, *sources)
        await work_at_random(workspace, random)
        before, form = state(workspace), random.choice([FileFormat.NDJSON, FileFormat.GZIP, FileFormat.ZSTD])

        await workspace.save(EVERYTHING, saved := tmp_path / f"{seed}{form}", form)
        assert not unsaved_work(workspace.feeds)
        await reopen(workspace, saved)
        assert state(workspace) == before, seed
    assert not Paths.default().preferences.exists()


async def test_a_file_of_matches_and_marks_says_so_and_keeps_the_place(workspace, tmp_path):
    (source := tmp_path / "orders.ndjson").write_bytes(encode_lines(payments(300)))
    await reopen(workspace, source)
    workspace.feeds[0].marks.mark(1, "not a match")
    workspace.set_filter(filter_of("Lisbon"))
    await settle(workspace)
    workspace.view.viewport.select(10)
    await workspace.save(workspace.filter, saved := tmp_path / "saved.ndjson", FileFormat.NDJSON)
    await reopen(workspace, saved)

    [feed] = workspace.feeds
    assert [record.json()["id"] for record in records(feed)] == sorted([1, *range(0, 300, 4)])
    assert (feed.marks.captured, workspace.view.selected.record) == (
        [(payments(2)[1], "not a match")],
        payments(41)[40],
    )
    assert "holds only the matches of “Lisbon”" in " ".join(workspace.view.search.caveats)


async def test_each_stream_of_each_file_gets_a_tab_and_a_bad_file_stops_no_other(workspace, tmp_path):
    (tmp_path / "a").write_bytes(encode_lines(payments(2), "orders") + encode_lines(payments(3), "emails"))
    (tmp_path / "b").write_bytes(encode_lines(payments(4), "orders"))
    await reopen(workspace, tmp_path / "a", tmp_path / "missing", tmp_path / "b")
    await eventually(lambda: len(workspace.feeds) == 4 and workspace.view.progress().phase is Phase.FINISHED)

    tabs = [(feed.title, len(feed.capture), feed.snapshot().error is None) for feed in workspace.feeds]
    assert tabs == [("orders", 2, True), ("emails", 3, True), ("missing", 0, False), ("orders_2", 4, True)]
    assert workspace.view is workspace.all


async def test_a_view_that_cannot_be_read_costs_no_record(workspace, tmp_path):
    line = b'{"timestamp_ms":5,"content":"x","stream":"s","k2tui":{"version":1,"view":{"tabs":7}}}\n'
    (path := tmp_path / "edited.ndjson").write_bytes(line)
    workspace.listen((notices := []).append)
    await reopen(workspace, path)
    assert records(workspace.feeds[0]) == [Record(5, b"x")]
    assert "tabs and filters cannot be read" in notices[0]


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
async def test_the_exports_of_each_release_open_whole(workspace, release):
    await reopen(workspace, *sorted(release.glob("saved/export.*")))
    assert [records(feed) for feed in workspace.feeds] == [RECORDS] * 3
    assert (" ".join(workspace.all.search.caveats), workspace.all.marked) == ("", [])


async def test_a_released_export_of_matches_still_says_what_it_holds(workspace):
    await reopen(workspace, RELEASES[1] / "saved/matches.ndjson")
    assert records(workspace.feeds[0]) == RECORDS[:2]
    assert list(workspace.view.search.caveats) == ["The file holds only the matches of “amount=19.9”."]


@pytest.mark.parametrize("ending", [".ndjson", ".ndjson.gz", ".ndjson.zst"])
async def test_a_released_investigation_opens_whole(workspace, ending):
    await reopen(workspace, RELEASES[1] / f"saved/investigation{ending}")
    orders, refunds = workspace.feeds
    assert (records(orders), orders.snapshot().error) == (RECORDS, None)
    assert orders.stream.marks == {1: "Charged twice.\nSee “refunds”.", 3: ""}
    assert orders.marks.strays == [
        Mark(Record(START_MS - 5000, b"dropped", {"a": "b"}), "From before the capture")
    ]
    assert orders.capture.gaps == {3: Gap("a lease expired", START_MS + 1, START_MS + 2000)}
    assert refunds.stream.marks == {2: "The refund"}

    view = workspace.view
    assert (view.title, view.filter.text, view.selected.row) == ("refunds", "cents>1", 2)
    assert view.chosen_columns == [Field.parse(".cents")]
    assert [ref.row for ref in view.viewport.matches.between(0, 10)] == [1, 2, 3]  # by the embedded schema
