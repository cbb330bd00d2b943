"""`X`, and the dialogs that save masked files."""

import json
from random import Random

import pytest
from textual.widgets import Input

from k2tui.capture import encode_lines
from k2tui.config import Paths, Preferences, Settings
from k2tui.model import Record
from tests.masking.planted import BY_NAME, CARD, CHOSEN, EMAIL, leaks, planted_records
from tests.tui.harness import press, screen_text, type_text, until, until_gone
from tests.tui.running import REPLAY, context, listed, running, settings_for, settled, view

FIELDS = (".customer.name",)
RECORDS = planted_records(2)


@pytest.fixture
def planted(tmp_path, monkeypatch):
    (folder := tmp_path / "saved").mkdir()
    monkeypatch.chdir(folder)
    (path := tmp_path / "planted.ndjson").write_bytes(encode_lines(RECORDS))
    return path


@pytest.fixture
def copied(monkeypatch):
    texts = []
    monkeypatch.setattr("k2tui.tui.clipboard._copy_on_desktop", lambda text: texts.append(text) or True)
    monkeypatch.setattr("textual.app.App.copy_to_clipboard", lambda _, text: texts.append(text))
    return texts


async def save_as(pilot, key, name, expected):
    await press(pilot, key)
    await until(pilot, expected)
    pilot.app.screen.query_one(Input).value = name
    await pilot.pause()
    await press(pilot, "ctrl+s")
    await until(pilot, lambda: len(pilot.app.screen_stack) == 1)
    with open(name, encoding="utf-8") as file:  # noqa: PTH123
        return file.read()


async def test_x_masks_the_screen_the_filter_and_the_notes_at_once_and_then_gives_them_back(planted, copied):
    async with running(Settings(mask_fields=FIELDS), file=planted, filter=EMAIL, size=(160, 50)) as pilot:
        await settled(pilot)
        view(pilot).feeds[0].marks.mark(view(pilot).selected.row, f"ask {EMAIL}")
        assert leaks(screen_text(pilot.app))
        await press(pilot, "X")
        assert leaks(screen_text(pilot.app)) == []
        assert screen_text(pilot.app).startswith(" k2tui  masked")
        await settled(pilot)
        assert len(listed(pilot)) > 30
        await press(pilot, "c", "Y")
        await until(pilot, lambda: len(copied) == 2)
        assert "--mask --mask-field .customer.name" in copied[0]
        assert json.loads(copied[1])["masked"] is True
        assert leaks("".join(copied)) == []

        await press(pilot, "X")
        await settled(pilot)
        assert context(pilot).records.box.text == EMAIL
        assert listed(pilot)[0] == RECORDS[0]


async def test_a_typed_value_becomes_its_pseudonym_but_an_id_like_a_card_is_still_found(planted):
    ids = [int(CARD) + step for step in range(10)]
    planted.write_bytes(encode_lines([*RECORDS[:1], *(Record(1, b'{"job":%d}' % number) for number in ids)]))
    async with running(Settings(mask=True), file=planted) as pilot:
        await settled(pilot)
        await type_text(pilot, f"/password={BY_NAME['password']} or job={CARD}")
        await press(pilot, "enter")
        await settled(pilot)
        assert len(listed(pilot)) == 2
        assert leaks(context(pilot).records.box.text) == []
    assert leaks(" ".join(Preferences(Paths.default(), print).history)) == []


async def test_a_secret_with_no_form_that_a_filter_seeks_is_masked_there_too(planted):
    key = BY_NAME["X-Api-Key"]
    sought = f'holds({key}, grault42, ord_0) or "{CHOSEN}" or password~xyzzy'
    async with running(Settings(mask_fields=FIELDS), file=planted, filter=sought, size=(200, 50)) as pilot:
        await settled(pilot)
        view(pilot).feeds[0].marks.mark(0, f"revoke {key}")
        assert leaks(await save_as(pilot, "e", "timeline.md", "[x] Mask")) == []
        await press(pilot, "X")
        assert leaks(screen_text(pilot.app)) == []
        await settled(pilot)
        assert "ord_0" in view(pilot).filter.text
        assert len(listed(pilot)) > 30  # by the key's pseudonym


async def test_the_histories_of_filters_and_sql_are_masked(planted):
    preferences = Preferences(Paths.default(), print)
    preferences.add_history(EMAIL)
    preferences.add_query(f"select '{EMAIL}'")
    async with running(Settings(mask=True, mask_fields=FIELDS), file=planted, size=(160, 50)) as pilot:
        await settled(pilot)
        await press(pilot, "/", "up")
        assert context(pilot).records.box.text.strip('"').endswith("@masked.example")
        await press(pilot, "enter", ":", "up")
        await until(pilot, "select '")
        assert leaks(screen_text(pilot.app)) == []


async def test_saving_counts_the_secrets_and_masks_them_though_the_screen_does_not(planted):
    async with running(Settings(mask_fields=FIELDS), file=planted, filter=EMAIL, size=(80, 24)) as pilot:
        await settled(pilot)
        matches = len(listed(pilot))
        view(pilot).feeds[0].marks.mark(0, f"ask {EMAIL}")
        saved = await save_as(pilot, "S", "shared.ndjson", " tokens, ")
        timeline = await save_as(pilot, "e", "timeline.md", "[x] Mask")
        view(pilot).feeds[0].marks.clear()
        table = await save_as(pilot, "e", "table.csv", " tokens, ")
        await press(pilot, "S")
        await until(pilot, "[x] Mask")
        await press(pilot, "tab", "tab", "space")
        assert leaks(await save_as(pilot, "left", "own.ndjson", "[ ] Mask"))
    assert leaks(saved + timeline + table) == []
    assert "@masked.example" in timeline
    async with running(file=planted.parent / "saved" / "shared.ndjson") as pilot:
        await settled(pilot)
        assert len(listed(pilot)) >= matches  # the saved filter has the pseudonym
        assert '"masked":true' in await save_as(pilot, "S", "again.ndjson", "[x] Mask")


async def test_a_masked_record_cannot_be_edited_and_a_redrive_sends_the_stored_bytes(k2):
    content = json.dumps({"email": EMAIL}).encode()
    k2.add_stream("orders_dlq").append([(k2.now_ms() - 60_000, content, {})])
    orders = k2.add_stream("orders")
    async with running(settings_for(k2, "orders_dlq", mask=True), plan=REPLAY) as pilot:
        await settled(pilot)
        await press(pilot, "E")
        await until(pilot, "This record is masked")
        await press(pilot, "escape", "R")
        await until(pilot, lambda: pilot.app.screen.query(Input))
        pilot.app.screen.query(Input).first().value = "orders"
        await press(pilot, "ctrl+s")
        await until(pilot, "Send 1 record")
        await press(pilot, "ctrl+s")
        await until_gone(pilot, "Send 1 record")
        await until(pilot, lambda: list(orders.records()))
    assert [sent for _, sent, _ in orders.records()] == [content]


KEYS = [
    *(
        "down",
        "down",
        "down",
        "up",
        "pagedown",
        "home",
        "enter",
        "enter",
        "tab",
        "escape",
        "escape",
        "ctrl+l",
    ),
    *"vvvyyYcdb=-+#*FMWiVezmw ",
    "ctrl+s",
]


@pytest.mark.parametrize("seed", [1])
async def test_random_use_shows_copies_and_saves_no_secret(planted, copied, seed):
    random = Random(seed)
    async with running(Settings(mask=True, mask_fields=FIELDS), file=planted, size=(170, 60)) as pilot:
        await settled(pilot)
        screens = set()
        for step in range(150):
            if step == 100:
                await press(pilot, *["escape"] * 4, *":select * from records", "ctrl+s", "enter")
            await press(pilot, key := random.choice(KEYS).replace(" ", "space"))
            screens.add(type(pilot.app.screen))
            assert leaks(screen_text(pilot.app)) == [], (step, key)
        assert len(screens) > 3
    files = [path.read_bytes() for path in (planted.parent / "saved").iterdir()]
    assert leaks("".join(copied).encode() + b"".join(files)) == []


@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        (["#", *"password", "enter"], BY_NAME["password"][:8]),
        (["#"], "fields in 48 records"),
        ([":", *"select _content from records", "enter"], "48 rows"),
        ([":", *f"select if(range = 20000, '{EMAIL}', '') from range(20001)", "enter"], "20,001 rows"),
    ],
    ids=["top", "fields", "sql", "the last of many rows"],
)
async def test_an_answer_with_secrets_is_not_exported_unasked(planted, keys, shown):
    async with running(file=planted) as pilot:
        await settled(pilot)
        await press(pilot, *keys)
        await until(pilot, shown)
        await until_gone(pilot, "so far")
        await press(pilot, "ctrl+o" if keys == ["#"] else "e")
        await until(pilot, "Form")
        await press(pilot, "ctrl+s")
        await until(pilot, "Export secrets?")
        await press(pilot, "enter")
        await until_gone(pilot, "Export secrets?")
    assert not list(planted.with_name("saved").iterdir())
