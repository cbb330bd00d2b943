"""The form that sends a record, against a local K2."""

import pytest
from textual.widgets import Checkbox, TextArea

from k2tui.model import Record
from k2tui.tui.screens.send import SendDialog
from k2tui.tui.widgets.controls import DestinationInput
from tests.support.account import catalogue_for
from tests.tui.harness import press, screen_text, show, type_text, until


@pytest.fixture
async def catalogue(k2):
    async with catalogue_for(k2) as catalogue:
        yield catalogue


@pytest.fixture
def orders(k2):
    return k2.add_stream("orders")


async def dialog(catalogue, record=None):
    return SendDialog(catalogue, await catalogue.resolve("orders"), ["orders"], record)


async def send(pilot):
    await press(pilot, "ctrl+s")
    await until(pilot, lambda: pilot.app.results)


async def test_a_typed_record_is_sent_with_a_new_id(catalogue, orders):
    async with show(await dialog(catalogue)) as pilot:
        await type_text(pilot, '{"path":"C:\\new [/x]"}')
        await press(pilot, "shift+tab")
        await type_text(pilot, "kind=a=b")
        await send(pilot)
        await until(pilot, "Sent a record of 22 B to orders.")
    ((_, content, headers),) = orders.records()
    assert content == b'{"path":"C:\\new [/x]"}'
    assert len(headers.pop("k2kit-id")) == 32
    assert headers == {"kind": "a=b"}


@pytest.mark.parametrize(
    "content",
    [b"ok\xff\x00\x1b[2J\\n\r\n\tend\n", "two\nlines \\ 注文 \n".encode(), b"x" * 900_000],
    ids=["binary", "text", "large"],
)
async def test_an_untouched_copy_is_the_same_record_under_a_new_id(catalogue, orders, content):
    own = {"[/b]": " spaced ", "": "no name"}
    async with show(await dialog(catalogue, Record(1, content, own | {"k2kit-id": "old"}))) as pilot:
        assert "\x1b" not in screen_text(pilot.app)
        await send(pilot)
    ((_, sent, headers),) = orders.records()
    assert sent == content
    assert headers.pop("k2kit-id") != "old"
    assert headers == own


async def test_a_mistake_is_named_and_what_was_typed_stays(k2, catalogue, orders):
    k2.add_stream("closed", http={"enabled": False})
    async with show(await dialog(catalogue, Record(1, rb"\q"))) as pilot:
        form = pilot.app.screen
        for name, problem in [
            ("", "No stream is chosen."),
            ("ordes", "Did you mean orders?"),
            ("closed", "k2tui streams update closed --http"),
        ]:
            form.query_one(DestinationInput).value = name
            await press(pilot, "ctrl+s")
            await until(pilot, problem)
        form.query_one(Checkbox).value = True
        await press(pilot, "ctrl+s")
        await until(pilot, r"There is no escape like \q")
        assert form.query_one("#content", TextArea).text == r"\q"
        await press(pilot, "escape")
        assert await until(pilot, lambda: pilot.app.results) == [None]
    assert k2.audit.requests["produce"] == 0


async def test_a_second_try_after_an_unknown_outcome_keeps_the_id(k2, catalogue, orders):
    k2.script("produce", 10212)
    async with show(await dialog(catalogue, Record(1, b"once"))) as pilot:
        await press(pilot, "ctrl+s")
        await until(pilot, "It may be stored.")
        await send(pilot)
    first, second = orders.records()
    assert first[1:] == second[1:]


async def test_an_edited_dead_letter_goes_to_the_target_and_not_back_among_the_dead(k2, catalogue, orders):
    dead = k2.add_stream("orders_dlq")
    letter = Record(1, b"1", {"k2kit-id": "old", "k2kit-dlq-error": "no", "kind": "order"})
    form = SendDialog(catalogue, await catalogue.resolve("orders_dlq"), ["orders", "orders_dlq"], letter)
    async with show(form) as pilot:
        await type_text(pilot, "2")
        await send(pilot)
    [(_, content, headers)] = orders.records()
    assert headers.pop("k2kit-id") != "old"
    assert (content, headers, dead.records()) == (b"21", {"kind": "order", "k2tui-original-id": "old"}, [])


async def test_a_header_written_as_in_http_is_refused(k2, catalogue, orders):
    async with show(await dialog(catalogue)) as pilot:
        pilot.app.screen.query_one("#headers", TextArea).text = "content-type: text/plain; charset=utf-8"
        await press(pilot, "ctrl+s")
        await until(pilot, "would be named")
    assert orders.records() == []


async def test_read_only_sends_nothing(k2, orders):
    async with catalogue_for(k2, read_only=True) as catalogue, show(await dialog(catalogue)) as pilot:
        await press(pilot, "x", "ctrl+s")
        await until(pilot, "will not send records in read-only mode")
    assert orders.records() == []
