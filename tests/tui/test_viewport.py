"""Which rows are in view and selected, on a real capture and search."""

from hypothesis import given
from hypothesis import strategies as st

from k2tui.model import Gap
from k2tui.tui.widgets.records.viewport import Place, Viewport
from tests.support.captures import add, apply, payments


def viewport(search, height=5, live=True):
    view = Viewport(search, live=live)
    view.height = height
    return view


async def test_it_follows_until_it_is_moved_up_and_then_counts_what_is_new(search_of):
    view = viewport(search := await search_of(payments(100)))
    add(search.capture, payments(10, 100))
    assert view.row == 99  # what is on screen, until the next tick
    view.catch_up()
    view.move(1)
    assert (view.following, view.row, view.new) == (True, 109, 0)
    view.move(-1)
    add(search.capture, payments(500, 110))
    await search.settled()
    assert (view.lines(), view.row, view.new) == ([105, 106, 107, 108, 109], 108, 500)
    view.page(5)
    assert view.new == 495
    view.follow()
    assert (view.row, view.new) == (609, 0)


async def test_a_file_opens_at_its_start_and_nothing_in_it_is_new(search_of):
    view = viewport(await search_of(payments(100)), live=False)
    assert (view.lines(), view.row, view.new) == ([0, 1, 2, 3, 4], 0, 0)


async def test_a_filter_selects_the_next_match_and_clearing_it_goes_back(search_of):
    view = viewport(search := await search_of(payments(300)))
    view.go_to(150)
    before = view.lines()
    await apply(search, "event-type=failed")
    assert view.row == 198
    await apply(search, "id=7")
    assert view.row == 7
    await apply(search, "")
    assert (view.row, view.lines()) == (150, before)


async def test_neighbours_surround_the_selected_match(search_of):
    view = viewport(await search_of(payments(300), "id=150 or id=20"))
    view.toggle_neighbours()
    assert (view.lines(), view.row, view.following) == ([148, 149, 150, 151, 152], 150, False)
    view.toggle_neighbours()
    assert (view.lines(), view.row) == ([20, 150], 150)


async def test_a_gap_and_a_place_show_between_matches_and_after_the_last(search_of):
    search = await search_of(payments(10), "id=3 or id=15")
    search.capture.mark(first := Gap("a lease expired"))
    add(search.capture, payments(10, 10))
    search.capture.mark(last := Gap("it was deleted"))
    await search.settled()
    view = viewport(search)
    view.place = Place(1, "billing is here", "")
    assert view.lines() == [view.place, 3, first, 15, last]
    view.height = 2
    assert view.lines() == [15, last]


async def test_rows_that_a_full_capture_drops_take_their_marks_with_them(search_of):
    view = viewport(search := await search_of(payments(100), cap=10_000))
    view.select(0)
    view.toggle_mark()
    add(search.capture, payments(5000, 100))
    await search.settled()
    view.catch_up()
    assert view.row == search.capture.first_row > 0
    assert not view.marks


async def test_whatever_the_user_does_the_selection_is_in_view_and_rows_are_in_order(search_of):
    search = await search_of([], ".customer.city=Lisbon")
    for start in range(0, 60, 3):
        add(search.capture, payments(3, start))
        search.capture.mark(Gap("a lease expired"))
    await search.settled()
    moves = st.tuples(st.sampled_from(["move", "page", "scroll", "select", "go_to"]), st.integers(-70, 70))
    switches = st.tuples(st.sampled_from(["follow", "hold", "toggle_neighbours", "toggle_mark"]))

    @given(st.integers(1, 30), st.lists(moves | switches))
    def check(height, steps):
        view = viewport(search, height)
        for method, *arguments in steps:
            getattr(view, method)(*arguments)
            rows = [line for line in view.lines() if isinstance(line, int)]
            assert view.row in rows
            assert rows == sorted(set(rows))
            assert len(view.lines()) <= height

    check()
