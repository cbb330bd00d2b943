"""Input that arrives all at once, or just as a dialog closes. Any error in the app fails these."""

import asyncio

from textual.widgets import Input, Select, Static, TextArea

from k2tui.model import Decoding
from k2tui.tui.screens.dialog import Confirm, Dialog
from k2tui.tui.screens.extraction import ExtractionDialog
from k2tui.tui.workarounds import _drained
from tests.support.terminal import KEYS, Terminal
from tests.tui.harness import press, show, until
from tests.tui.running import REPLAY, running, settings_for, settled

CLICK = "\x1b[<0;1;1M\x1b[<0;1;1m"


def test_bursts_in_and_around_the_palette(k2):
    k2.add_stream("orders", [(k2.now_ms(), b"old record", {})])
    palette, escape = KEYS["ctrl+p"], KEYS["escape"]
    with Terminal(["-s", "orders", "--replay"], env=k2.env()) as terminal:
        terminal.wait_for("old record")
        terminal.type(palette + CLICK * 2 + escape + palette + KEYS["pageup"] + "local time\r" + palette)
        terminal.wait_for("Commands")
        terminal.type(escape)
        terminal.wait_for("TIME (LOCAL)")
        terminal.press("q")

        assert terminal.wait() == 0


async def test_escape_as_the_clean_up_list_arrives(k2):
    k2.add_stream("orders", [(k2.now_ms(), b"old record", {})]).subscribe("billing")
    async with running(settings_for(k2, "orders"), plan=REPLAY) as pilot:
        await settled(pilot)
        for latency in (0, 0.005, 0.01, 0.02):
            k2.switches.latency = latency
            await press(pilot, "C", "escape", "ctrl+s")

        assert len(pilot.app.screen_stack) == 1


async def test_a_dialog_gives_one_answer_and_closes_only_itself():
    behind, front = Confirm("Behind", "?", "Yes"), Confirm("Front", "?", "Yes")
    async with show(Confirm("Stays", "?", "Yes"), behind, front) as pilot:
        behind.dismiss(True)
        assert pilot.app.screen is front
        front.action_cancel()
        front.action_submit()
        front.action_cancel()
        await until(pilot, lambda: len(pilot.app.results) == 2)

        assert pilot.app.results == [None, True]
        assert len(pilot.app.screen_stack) == 2


async def test_the_wait_for_a_keys_effect_sees_a_message_that_is_next_behind_a_slow_handler():
    async def slow():
        has_begun.set()
        await asyncio.sleep(0.01)

    widget, has_begun, handled = Static(), asyncio.Event(), []
    async with show(widget) as pilot:
        await pilot.pause()
        widget.call_later(slow)
        widget.call_later(handled.append, "key")
        await has_begun.wait()
        await _drained(widget)

        assert handled == ["key"]


async def test_a_dialog_whose_job_has_a_bug_can_still_be_closed():
    class Broken(Dialog):
        def compose_body(self):
            return []

    async with show(Broken("Broken")) as pilot:
        pilot.app._outlives_bugs = True
        await press(pilot, "ctrl+s")
        await until(pilot, "NotImplementedError")
        await press(pilot, "escape")

        assert await until(pilot, lambda: pilot.app.results) == [None]


async def test_a_menu_can_be_paged_before_it_is_drawn():
    menu = Select.from_values("abc")
    async with show(menu, size=(3, 2)) as pilot:
        await press(pilot, "space", "pageup", "pagedown")

        await until(pilot, lambda: menu.expanded)


async def test_undo_can_take_away_the_cursors_line_and_the_scrollbar():
    editor = TextArea()
    async with show(editor, size=(20, 5)) as pilot:
        editor.insert("line\n" * 20)
        await until(pilot, lambda: editor.show_vertical_scrollbar)
        await press(pilot, "ctrl+z", "left", "x")

        await until(pilot, lambda: editor.text == "x")


async def test_a_closed_dialog_does_not_act_on_what_was_typed_last():
    class Watched(ExtractionDialog):
        def _show_found(self, decoding):
            tried.append(decoding)

    dialog, tried = Watched("orders", Decoding(), None), []
    async with show(dialog) as pilot:
        await pilot.pause()
        tried.clear()
        dialog.post_message(Input.Changed(dialog.query_one(Input), "x"))
        await dialog.dismiss(None)

        assert tried == []


async def test_quitting_while_a_dialog_is_being_built():
    async with show(Static()) as pilot:
        pilot.app.push_screen(ExtractionDialog("orders", Decoding(), None))
        pilot.app.exit()

    assert pilot.app.return_code == 0
