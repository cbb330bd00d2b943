"""The filter box: typing, faults, times, history, completion and what it says of a search."""

from zoneinfo import ZoneInfo

import pytest
from textual.events import Key, Paste
from textual.widgets import Button

from k2tui.config import Paths, Preferences
from k2tui.errors import SearchError
from k2tui.filters import Field
from k2tui.model import Window
from k2tui.query import FieldList, SearchStatus, SeenField
from k2tui.tui.widgets.filter_box import FilterBox
from k2tui.units import parse_time
from tests.tui.harness import screen_text, show, type_text, until

NOW = parse_time("2026-10-11T10:00:00Z", 0)
DONE = SearchStatus(matches=0, scanned=1204, total=1204, unsearched=0, done=True, error=None)
SEEN = {
    Field.header("event-type"): ("order.created", "payment.failed", "payment.taken"),
    Field.json(["order_id"]): ("1001",),
    Field.json(["customer", "city"]): ("Lisbon", "São Paulo", "[/x] \x1b[2J"),
}
SURVEY = FieldList(tuple(SeenField(field, field.name, 1, values, False) for field, values in SEEN.items()))


@pytest.fixture
def preferences():
    return Preferences(Paths.default(), pytest.fail)


class Driver:
    def __init__(self, pilot, box):
        self.pilot = pilot
        self.box = box

    async def press(self, *keys):
        for key in keys:
            self.pilot.app.post_message(Key(key, None))
        await self.pilot.pause()

    async def type(self, text):
        await type_text(self.pilot, text)

    async def sees(self, expected):
        await until(self.pilot, expected)

    async def holds(self, text):
        await until(self.pilot, lambda: self.box.text == text)

    async def leave(self):
        self.pilot.app.query_one(Button).focus()
        await until(self.pilot, lambda: not self.box.has_focus_within)

    @property
    def lines(self):
        return screen_text(self.pilot.app).splitlines()

    @property
    def applied(self):
        return [each.filter.text for each in self.pilot.app.messages if isinstance(each, FilterBox.Changed)]

    @property
    def left(self):
        return sum(isinstance(each, FilterBox.Left) for each in self.pilot.app.messages)


def driven(test):
    """Runs the test with a focused box above a stand-in for the list."""

    async def run(preferences):
        box = FilterBox(preferences, clock=lambda: NOW)
        async with show(box, Button("the list", compact=True)) as pilot:
            box.follow(DONE, SURVEY)
            box.edit()
            await test(Driver(pilot, box), preferences)

    return run


async def test_the_first_text_is_in_force_before_it_is_shown(preferences):
    box = FilterBox(preferences, "since:2h paid", clock=lambda: NOW)
    assert box.filter.window == Window(NOW - 7_200_000)
    async with show(box, Button(), Button()) as pilot:
        await until(pilot, "since 2026-10-11 08:00:00Z")
        assert not pilot.app.messages
        assert [type(each) for each in pilot.app.screen.focus_chain] == [Button, Button]


@driven
async def test_it_applies_as_you_type_and_enter_returns_to_the_list(user, preferences):
    for count, letter in enumerate("paid", 1):
        await user.type(letter)
        await user.sees(lambda count=count: len(user.applied) == count)
    await user.type(" ")
    await user.press("enter")
    await user.sees(lambda: user.left)
    assert user.applied == ["p", "pa", "pai", "paid"]


@driven
async def test_a_fault_keeps_the_last_good_filter_and_is_pointed_at(user, preferences):
    await user.type("paid")
    await user.sees(lambda: user.applied[-1:] == ["paid"])
    list_row = user.pilot.app.query_one(Button).region.y
    user.pilot.app.post_message(Paste(" (a or b"))
    await user.sees("▲ This bracket is never closed.")
    assert user.lines[1].index("▲") == user.lines[0].index("(")
    assert user.pilot.app.query_one(Button).region.y == list_row
    assert user.box.filter.text == user.applied[-1] == "paid"

    await user.leave()
    await user.sees("Showing “paid”")
    assert preferences.history == []
    user.box.edit()
    await user.type(")")
    await user.sees(lambda: user.applied[-1] == "paid (a or b)" and "▲" not in user.lines[1])


@driven
async def test_the_pointer_follows_wide_and_scrolled_text(user, preferences):
    user.box.apply("注文 " * 40 + ") x")
    await user.sees("This bracket was never opened. ▲")
    before = user.lines[0].partition(")")[0]
    assert user.lines[1].index("▲") == len(before) + before.count("注") + before.count("文")


@driven
async def test_a_time_is_shown_as_the_instant_that_was_understood(user, preferences):
    await user.type("since:11:15 until:23:00")
    await user.sees("since 2026-10-10 11:15:00Z until 23:00:00Z")
    user.box.zone = ZoneInfo("Europe/Berlin")
    user.box.add_term("a=1")
    await user.sees("since 2026-10-10 13:15:00+02:00 until 2026-10-11 01:00:00+02:00")
    user.box.apply("since:11:15")
    await user.sees("since 2026-10-11 11:15:00+02:00")


@driven
async def test_terms_and_windows_narrow_the_filter_in_force(user, preferences):
    user.box.apply("a or b")
    user.box.apply("a or b or")
    user.box.add_term("x=1")
    user.box.set_window(Window(NOW - 60_000, NOW))
    user.box.add_term("x=1")
    user.box.add_term("h:producer=checkout-4")
    await user.leave()
    await user.sees("/ (a or b) x=1 h:producer=checkout-4 since:2026-10-11T09:59:00Z until:2026-10-1…")
    user.box.set_window(Window())
    await user.sees(lambda: user.applied[-1:] == ["(a or b) x=1 h:producer=checkout-4"])


@driven
async def test_up_walks_through_history_and_down_returns_to_what_was_typed(user, preferences):
    for text in ("first", "second"):
        user.box.apply(text)
    await user.leave()
    user.box.apply("")
    assert Preferences(Paths.default(), pytest.fail).history == ["first", "second"]
    user.box.edit()
    await user.type("dra")
    await user.press("up")
    await user.sees(lambda: user.box.filter.text == "second")
    await user.press("up", "up")
    await user.holds("first")
    await user.press("down", "down", "down")
    await user.holds("dra")


@driven
async def test_tab_completes_a_name_and_then_offers_its_values(user, preferences):
    await user.type("ev")
    await user.press("tab")
    await user.type("pay")
    await user.press("tab")
    await user.sees("1 of 2")
    await user.sees(lambda: user.box.filter.text == "event-type=payment.failed")
    await user.press("down")
    await user.holds("event-type=payment.taken")
    await user.press("escape")
    await user.holds("event-type=pay")
    assert not user.left

    await user.press("shift+tab")
    await user.type(" x")
    await user.holds("event-type=payment.taken x")
    await user.sees(lambda: "of 2" not in "".join(user.lines))


@driven
async def test_enter_or_a_click_takes_a_completion(user, preferences):
    await user.press("tab", "tab", "tab", "enter")
    await user.holds(".customer.city=Lisbon")
    await user.sees(r'"[/x] \u{1b}[2J"')
    assert not user.left
    row = next(row for row, line in enumerate(user.lines) if "São" in line)
    await user.pilot.click(offset=(user.lines[row].index("São"), row))
    await user.holds('.customer.city="São Paulo"')
    await user.sees(lambda: user.left)


@driven
async def test_a_burst_of_keys_is_taken_in_order(user, preferences):
    for key in ("e", "v", "x", "backspace", "tab", "o", "tab", "enter"):
        user.pilot.app.post_message(Key(key, key if len(key) == 1 else None))
    await user.sees(lambda: user.left)
    assert user.applied[-1] == "event-type=order.created"


@driven
async def test_a_paste_is_kept_whole_and_shown_literally(user, preferences):
    user.pilot.app.post_message(Paste("[red] or\r\n[/x]\x1b[2J\u202e\udce9\n"))
    await user.sees("[red] or [/x]�[2J��")
    assert user.box.filter.text == "[red] or [/x]\x1b[2J\u202e\udce9"


@driven
async def test_it_tells_of_a_search_that_was_not_whole(user, preferences):
    user.box.apply("/(a+)+b/")
    await user.leave()
    user.box.follow(SearchStatus(0, 9, 9, 3, True, None), SURVEY)
    await user.sees("3 records not fully searched")
    user.box.follow(SearchStatus(0, 1, 9, 0, True, SearchError("It ran [/away].", "Simplify it.")), SURVEY)
    await user.sees("It ran [/away]. Simplify it.")
    user.box.follow(DONE, SURVEY)
    await user.sees(lambda: "the list" in user.lines[1])


@driven
async def test_a_filter_is_named_used_and_replaced(user, preferences):
    await user.press("ctrl+s")
    await user.sees("Type a valid filter first")
    await user.type("a or b")
    await user.press("ctrl+s")
    await user.sees("Name this filter")
    await user.type("two words")
    await user.press("enter")
    await user.sees("made of letters")
    await user.press("ctrl+u")
    await user.type("@slow")
    await user.press("enter")
    await user.sees("Saved as @slow.")

    user.box.apply("c @s")
    await user.press("tab")
    await user.sees(lambda: user.box.filter.expanded == "c (a or b)")
    await user.press("ctrl+s")
    await user.sees("Name this filter")
    await user.type("slow")
    await user.press("enter")
    await user.sees("Save again to replace it.")
    assert preferences.filters == {"slow": "a or b"}
    await user.press("enter")
    await user.sees(lambda: preferences.filters == {"slow": "c (a or b)"})


@driven
async def test_named_filters_are_chosen_and_forgotten_in_a_list(user, preferences):
    await user.press("ctrl+o")
    await user.sees("None yet.")
    await user.press("escape")
    await user.sees(lambda: len(user.pilot.app.screen_stack) == 1)
    preferences.name_filter("big", "size:>100k")
    preferences.name_filter("odd", "[/x]")
    user.box.action_named_filters()
    await user.sees("@odd  [/x]")
    await user.press("D")
    await user.sees("Forget @big?")
    await user.press("ctrl+s")
    await user.sees(
        lambda: "big" not in screen_text(user.pilot.app) and "@odd" in screen_text(user.pilot.app)
    )
    assert list(preferences.filters) == ["odd"]
    await user.press("enter")
    await user.sees(lambda: user.left)
    assert user.applied == ["[/x]"]
