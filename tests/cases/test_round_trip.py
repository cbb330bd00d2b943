"""Arbitrary records go through produce, replay, the app in a real terminal, export and `open`."""

import gzip
import json
import re
from pathlib import Path
from random import Random

import pytest

from k2tui.capture import encode_lines
from k2tui.model import Record
from tests.cases.inputs import parse_saved
from tests.cases.user import using
from tests.support.terminal import Terminal

WALKED, IN_ALL = 12, 400
# Each follows a §, which tells it from the colours, moves and line ends that the app itself sends.
PLANTED = ["\x1b[31m", "\x1b[2J", "\x1b]52;c;aGk=\a", "\r", "\n", "\x9b2J", "\u202e", "\x00", "\x08", "\x7f"]
HARMLESS = ["[/]", "[b]", "\\", '"', " ", "注", "👩‍🚒", "e\u0301", "\U0010ffff", "=", "word"]
CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
APPS_OWN = re.compile(r"\x1b\[(?:[0-9;]*[mH]|\?[0-9]+(?:[hl]|\$p)|[<>][0-9]*u)|\x1b\]22;[a-z]*\a|\r")


def any_text(random):
    pieces = [
        *(f"§{each}" for each in PLANTED),
        *HARMLESS,
        *(chr(random.randrange(0xD800)) for _ in range(5)),
    ]
    return "".join(random.choices(pieces, k=random.randrange(8)))


def any_content(random, number):
    fields = {any_text(random): [any_text(random), {"n": number}], "text": any_text(random)}
    as_json = json.dumps(fields, ensure_ascii=random.random() < 0.5).encode()
    text, noise = any_text(random).encode() + b" in a line of plain words" * 3, random.randbytes(40)
    forms = [as_json, text, noise, gzip.compress(as_json), as_json[:-3] + noise[:2], gzip.compress(text)[:-9]]
    return forms[number % len(forms)]


def any_records(seed):
    random = Random(seed)
    return [
        Record(
            0, any_content(random, number), {any_text(random): any_text(random) for _ in range(number % 4)}
        )
        for number in range(IN_ALL)
    ]


def look_at_every_view(terminal):
    for view, key, numbers in [
        ("pretty", "j", range(1, WALKED + 1)),
        ("raw", "k", range(WALKED, 0, -1)),
        ("hex", "j", range(1, 4)),
        ("base64", "k", range(3, 0, -1)),
    ]:
        terminal.wait_for(f"v {view}")
        for number in numbers:
            terminal.wait_for(f"Record {number} ─")
            terminal.press("v" if number == numbers[-1] else key)
    for keys, title in [((" ", "d"), "differ"), (("escape", "#"), "h:"), (("enter",), "Top values of")]:
        terminal.press(*keys)
        terminal.wait_for(title)
    terminal.press("escape")
    terminal.wait_for("Headers and fields")
    terminal.press("escape")
    terminal.wait_for(lambda: "Headers and fields" not in terminal.text)


@pytest.mark.parametrize("seed", [7])
async def test_the_bytes_come_back_the_same_and_no_control_reaches_the_terminal(k2, run, seed):
    sent = any_records(seed)
    k2.add_stream("odd")
    assert run("produce", "-s", "odd", "--file", "-", "--no-id", stdin=encode_lines(sent)).status == 0
    replayed, as_text = run("replay", "-s", "odd", "--json"), run("replay", "-s", "odd", "--headers")
    stored = parse_saved(replayed.stdout)
    assert [(each.content, each.headers) for each in stored] == [
        (each.content, each.headers) for each in sent
    ]
    assert len(as_text.lines) == IN_ALL

    with Terminal(["-s", "odd", "--replay"], env=k2.env(), size=(100, 30)) as terminal:
        terminal.wait_for(f"Record {IN_ALL} ─")
        terminal.press("g")
        look_at_every_view(terminal)
        terminal.press("U", "e")
        terminal.wait_for("All that are captured")
        terminal.press("ctrl+s")
        terminal.wait_for(f"Saved {IN_ALL} records")
        terminal.press("q")
        assert terminal.wait() == 0
    drawn = terminal.output.decode()
    assert "§\\x1b" in drawn
    assert not re.search(r"§(?:\r|\n|\x1b\[31m)", drawn)
    for text in (APPS_OWN.sub("", drawn), replayed.out, as_text.out):
        assert CONTROLS.findall(text) == []

    (exported,) = Path().glob("odd-*.ndjson")
    async with using(file=exported) as user:
        assert parse_saved(await user.export("again.ndjson")) == stored
