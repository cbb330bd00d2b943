import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.printable import printable, printable_json, printable_lines

BIDI = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
CHARACTERS = [chr(code) for code in range(0x10000)]


def acts_on_a_terminal(character):
    return (
        unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(character) in BIDI
        or character in "\u061c\u200b\u200e\u200f\u2060\ufeff"
    )


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ok\x1b[2J\r\n\t\x00\x7f", r"ok\x1b[2J\r\n\t\x00\x7f"),
        ("\x9b\u202e\ud83d", r"\u009b\u202e\ud83d"),
        ("注文 👩\u200d🚒\xa012µs [red] \\n", "注文 👩\u200d🚒\xa012µs [red] \\n"),
    ],
)
def test_controls_become_escapes_and_the_rest_stays(text, shown):
    assert printable(text) == shown


def test_exactly_the_characters_that_act_are_escaped():
    assert [one for one in CHARACTERS if printable(one) != one] == list(
        filter(acts_on_a_terminal, CHARACTERS)
    )


def test_only_line_feeds_stay_in_lines():
    assert printable_lines("a\r\n\n\x0b\u2028b\n") == "a\\r\n\n\\x0b\\u2028b\n"


def test_a_stray_byte_looks_different_from_a_control_character():
    assert (
        printable(b"caf\xe9 \x9b \xc2\x9b \xc3\xa9".decode(errors="surrogateescape"))
        == r"caf\xe9 \x9b \u009b é"
    )


@given(st.binary())
def test_any_bytes_become_safe_text(data):
    assert not any(map(acts_on_a_terminal, printable(data.decode(errors="surrogateescape"))))


def test_json_keeps_its_values_and_loses_every_bare_control():
    for character in filter(acts_on_a_terminal, CHARACTERS):
        if unicodedata.category(character) != "Cs":
            value = {character: f"\\{character}é"}
            shown = printable_json(json.dumps(value, ensure_ascii=False).encode()).decode()
            assert (json.loads(shown), character in shown, "é" in shown) == (value, False, True)
