"""Which records are in view and selected, on a real capture and search."""

from hypothesis import given
from hypothesis import strategies as st

from k2tui.model import Gap
from k2tui.workspace.feed import RecordRef
from k2tui.workspace.viewport import ConsumerPlace, StreamGap
from tests.support.captures import add, payments
from tests.support.waiting import caught_up
from tests.workspace.conftest import apply


def lines(view):
    return [line.row if isinstance(line, RecordRef) else line for line in view.viewport.lines()]


async def test_it_follows_until_it_is_moved_up_and_then_counts_what_is_new(view_of):
    view = await view_of(payments(100))
    viewport, capture = view.viewport, view.feeds[0].capture
    add(capture, payments(10, 100))
    assert view.selected.row == 99  # what is on screen, until the next tick
    viewport.catch_up()
    viewport.move(1)
    assert (viewport.following, view.selected.row, viewport.new) == (True, 109, 0)
    viewport.move(-1)
    add(capture, payments(500, 110))
    await caught_up(view.search)
    assert (lines(view), view.selected.row, viewport.new) == ([105, 106, 107, 108, 109], 108, 500)
    viewport.page(5)
    assert viewport.new == 495
    viewport.follow()
    assert (view.selected.row, viewport.new) == (609, 0)


async def test_a_file_opens_at_its_start_and_nothing_in_it_is_new(view_of):
    view = await view_of(payments(100), live=False)
    assert (lines(view), view.selected.row, view.viewport.new) == ([0, 1, 2, 3, 4], 0, 0)


async def test_a_filter_selects_the_next_match_and_clearing_it_goes_back(view_of):
    view = await view_of(payments(300))
    view.viewport.go_to(RecordRef(view.feeds[0], 150))
    before = lines(view)
    await apply(view, "event-type=failed")
    assert view.selected.row == 198
    await apply(view, "id=7")
    assert view.selected.row == 7
    await apply(view, "")
    assert (view.selected.row, lines(view)) == (150, before)


async def test_neighbours_surround_the_selected_match(view_of):
    view = await view_of(payments(300), filter="id=150 or id=20")
    view.viewport.toggle_neighbours()
    assert (lines(view), view.selected.row, view.viewport.following) == (
        [148, 149, 150, 151, 152],
        150,
        False,
    )
    view.viewport.toggle_neighbours()
    assert (lines(view), view.selected.row) == ([20, 150], 150)


async def test_a_gap_and_a_place_show_between_matches_and_after_the_last(view_of):
    view = await view_of(payments(10), filter="id=3 or id=15")
    [feed] = view.feeds
    first, last = (StreamGap(feed.title, Gap(reason)) for reason in ("a lease expired", "it was deleted"))
    feed.capture.mark(first.gap)
    add(feed.capture, payments(10, 10))
    feed.capture.mark(last.gap)
    await caught_up(view.search)
    view.viewport.catch_up()
    view.viewport.place = place = ConsumerPlace(RecordRef(feed, 1), "billing is here", "")
    assert lines(view) == [place, 3, first, 15, last]
    view.viewport.height = 2
    assert lines(view) == [15, last]


async def test_a_note_outlives_the_row_that_a_full_capture_drops(view_of):
    view = await view_of(payments(100), cap=10_000)
    [feed] = view.feeds
    view.viewport.select(0)
    feed.marks.mark(0, "the first")
    add(feed.capture, payments(5000, 100))
    await caught_up(view.search)
    assert view.selected.row == feed.capture.first_row > 0
    assert view.marked == []
    assert feed.marks.strays == [(payments(1)[0], "the first")]


async def test_whatever_the_user_does_the_selection_is_in_view_and_records_are_in_order(view_of):
    view = await view_of([], [], filter=".customer.city=Lisbon")
    for feed in view.feeds:
        for start in range(0, 60, 3):
            add(feed.capture, payments(3, start))
            feed.capture.mark(Gap("a lease expired"))
    await caught_up(view.search)
    viewport = view.viewport
    moves = st.tuples(st.sampled_from(["move", "page", "scroll", "select"]), st.integers(-70, 70))
    refs = st.builds(RecordRef, st.sampled_from(view.feeds), st.integers(0, 59))
    jumps = st.tuples(st.sampled_from(["go_to", "reveal"]), refs)
    switches = st.tuples(st.sampled_from(["follow", "hold", "toggle_neighbours"]))

    @given(st.integers(1, 30), st.lists(moves | jumps | switches))
    def check(height, steps):
        viewport.height, viewport.shows_neighbours = height, False
        viewport.follow()
        for method, *arguments in steps:
            getattr(viewport, method)(*arguments)
            shown = [line for line in viewport.lines() if isinstance(line, RecordRef)]
            assert viewport.selected in shown
            assert shown == sorted(set(shown), key=viewport.captured.order)
            assert len(viewport.lines()) <= height

    check()
