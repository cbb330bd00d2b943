import json

import msgspec
from textual.widgets import Select

from k2tui.model import Decoding, Format, Record
from k2tui.tui.screens.decoding import DecodingDialog
from tests.tui.harness import press, show, type_text, until


async def test_a_choice_is_tried_on_the_record_before_it_is_applied():
    sample = Record(0, msgspec.msgpack.encode({"amount": 12, "note": "x" * 200_000}))
    async with show(DecodingDialog("[/orders]", Decoding(), sample)) as pilot:
        await until(pilot, "Decoding of [/orders]")
        await press(pilot, "enter", *["down"] * 4, "enter")
        await until(pilot, '{"amount":12,')
        pilot.app.screen.query_one(Select).value = Format.CBOR
        await until(pilot, "✗ Not CBOR")
        await press(pilot, "ctrl+s")
        assert await until(pilot, lambda: pilot.app.results) == [Decoding(Format.CBOR)]


async def test_a_schema_must_load_and_is_remembered_by_its_full_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    schema = tmp_path / "o.avsc"
    async with show(DecodingDialog("orders", Decoding(Format.AVRO), Record(0, b"\x0e"))) as pilot:
        await press(pilot, "tab")
        await type_text(pilot, "o.avsc")
        await press(pilot, "enter")
        await until(pilot, lambda: pilot.app.screen.query_one("#problem").display)
        schema.write_text(
            json.dumps({"type": "record", "name": "O", "fields": [{"name": "id", "type": "int"}]})
        )
        await press(pilot, "enter")
        assert await until(pilot, lambda: pilot.app.results) == [Decoding(Format.AVRO, str(schema.resolve()))]


async def test_a_decoded_field_can_be_let_go():
    async with show(DecodingDialog("orders", Decoding(unwrap=(("items", 3, "a"), ("b",))), None)) as pilot:
        await until(pilot, ".items[].a")
        await press(pilot, "tab", "space", "ctrl+s")
        assert await until(pilot, lambda: pilot.app.results) == [Decoding(unwrap=(("b",),))]
