"""Awkward records, and awkward text around them, through the real commands."""

from base64 import b64encode

from k2tui.printable import printable
from tests.cases.inputs import CONTENTS, RECORDS, RUDE_ERROR, RUDE_ERROR_SHOWN, add_to, parse_saved


def test_every_record_is_printed_as_valid_json_and_can_be_sent_again_byte_for_byte(k2, run):
    add_to(k2, RECORDS.values())
    copy = k2.add_stream("copy")
    replayed = run("replay", "-s", "odd", "--json")
    assert parse_saved(replayed.stdout) == list(RECORDS.values())
    assert all(printable(line) == line for line in replayed.lines)
    assert run("produce", "-s", "copy", "--file", "-", "--no-id", stdin=replayed.stdout).status == 0
    assert [entry[1:] for entry in copy.records()] == [(r.content, r.headers) for r in RECORDS.values()]


def test_every_record_is_one_line_of_text_with_visible_escapes(k2, run):
    add_to(k2, RECORDS.values())
    lines = run("replay", "-s", "odd", "--headers").lines
    shown = {name: line.split("  ", 1)[1] for name, line in zip(RECORDS, lines, strict=True)}
    assert all(printable(line) == line for line in lines)
    for name in ("odd_id", "numbers", "nan", "twice", "deep", "nines", "half_emoji", "wide", "escapes"):
        assert shown[name] == "-  " + CONTENTS[name].decode()
    for name in ("binary", "latin_1"):
        assert shown[name] == "-  base64:" + b64encode(CONTENTS[name]).decode()
    assert shown["controls"] == r"x\x1b[2J=\x1b]0;hi\x07\u009b2J\u202e\n  ok\x1b[2J\x1b]0;hi\x1b\\rFAIL"
    assert shown["closing_tag"] == '[/b]=[/srv/app]  {"path":"[/srv/app]"}'
    alike = [shown[name] for name in ("nul_7", "empty", "null", "empty_string", "space", "nameless")]
    assert alike == [r"-  \x007", "why=ping  ", "-  null", '-  ""', "-   ", "=anon  nameless"]


def test_a_filter_gets_past_every_record_and_says_which_it_could_not_finish(k2, run):
    add_to(k2, RECORDS.values())
    wanted = "id=9007199254740993 or temp=NaN or lastword or 4242 or gone or city=Malmö or 確認"
    found = run("replay", "-s", "odd", "--json", "-f", wanted)
    names = ("odd_id", "nan", "long_string", "zeros", "gzip", "zstd", "wide", "escapes")
    assert parse_saved(found.stdout) == [RECORDS[name] for name in names]
    assert "3 records could not be fully searched" in found.err  # cut gzip, the bomb, and deep JSON


def test_top_values_keep_their_digits_and_show_their_controls(k2, run):
    values = [
        "9007199254740993",
        "9007199254740992",
        "19.90",
        r'"\u001b[2J \u202e"',
        r'"cut \ud83d"',
        '"[/b]"',
    ]
    k2.add_stream("odd", [(k2.now_ms(), b'{"m":%s}' % value.encode(), {}) for value in values])
    table = run("replay", "-s", "odd", "--top", "m").lines
    shown = {"9007199254740993", "9007199254740992", "19.90", r"\x1b[2J \u202e", r"cut \ud83d", "[/b]"}
    assert {line.split("  ")[0] for line in table[1:]} == shown
    as_json = run("replay", "-s", "odd", "--top", "m", "--json")
    assert {each["value"] for each in as_json.objects} >= {"\x1b[2J \u202e", "19.90"}
    assert all(printable(line) == line for line in as_json.lines)


def test_redrive_sends_the_stored_bytes(k2, run):
    add_to(k2, RECORDS.values())
    copy = k2.add_stream("copy")
    redriven = run("redrive", "-s", "odd", "--to", "copy", "--yes")
    assert [content for _, content, _ in copy.records()] == list(CONTENTS.values())
    assert "\x1b" not in redriven.out + redriven.err


def test_a_servers_error_is_shown_literally(k2, run):
    k2.add_stream("odd")
    k2.script("create_subscription", RUDE_ERROR)
    failed = run("replay", "-s", "odd")
    assert failed.status == 1
    assert RUDE_ERROR_SHOWN in failed.err
