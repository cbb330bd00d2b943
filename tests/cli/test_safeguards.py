"""Read-only mode, missing permissions, and a token that must never be shown or written down."""

import json

import pytest

from k2tui.emulator import Reply

CHANGES = {
    "produce -s orders": "K2 Produce",
    "redrive -s orders --to orders --yes": "K2 Consume",
    "subs create audit --start latest -s orders": "K2 Consume",
    "subs rm billing -s orders": "K2 Consume",
    "subs rm --prefix b -s orders --yes": "K2 Consume",
    "streams create other": "K2 Config Write",
    "streams update orders --retention 1d": "K2 Config Write",
    "streams rm orders --yes": "K2 Config Write",
}
READS = ["replay -s orders", "tail -s orders", "subs ls -s orders", "streams ls", "doctor -s orders"]
ROUTES = (
    *("list_streams", "create_stream", "update_stream", "delete_stream", "lag", "produce"),
    *("create_subscription", "list_subscriptions", "delete_subscription"),
)


@pytest.fixture(autouse=True)
def orders(k2):
    stream = k2.add_stream("orders", [(1, b"record", {})])
    stream.subscribe("billing")
    return stream


@pytest.mark.parametrize("words", CHANGES)
def test_read_only_refuses_every_change(k2, call, words):
    result = call(*words.split(), "--read-only", stdin="line\n")
    assert result.status == 1
    assert "read-only mode" in result.err
    assert set(+k2.audit.requests) <= {"list_streams"}


def test_read_only_in_a_profile_still_allows_a_replay(call, home):
    (home / "config/k2tui").mkdir(parents=True)
    (home / "config/k2tui/profiles.toml").write_text("[profiles.default]\nread_only = true")
    assert "set by profile default" in call("subs", "rm", "billing", "-s", "orders").err
    assert call("replay", "-s", "orders", "--count").out == "1\n"


@pytest.mark.parametrize(("words", "permission"), CHANGES.items())
def test_a_config_read_token_is_told_what_it_lacks(k2, call, words, permission):
    result = call(*words.split(), stdin="line\n", env=k2.env(k2.token_for("read")))
    assert result.status == 1
    assert permission in result.err


def test_a_token_that_cannot_even_see_a_stream_is_told_what_changing_it_takes(k2, call):
    result = call("streams", "rm", "orders", "--yes", env=k2.env(k2.token_for("consume")))
    assert "K2 Config Write" in result.err


@pytest.mark.parametrize("words", [*CHANGES, *READS])
@pytest.mark.parametrize("status", [200, 400], ids=["not-k2", "quoted-in-a-refusal"])
def test_a_token_that_the_server_quotes_is_not_shown_or_kept(k2, call, home, orders, words, status):
    complaint = {"code": 10204, "message": f"[/x] \x1b[2J Bearer {k2.token}"}
    refusal = json.dumps({"success": False, "errors": [complaint], "error": complaint})
    reply = Reply(status, (refusal if status == 400 else f"<html>{k2.token}</html>").encode())
    for route in ROUTES:
        finds_the_stream = route == "list_streams" and words != "streams ls"
        k2.script(route, *[None] * 3 * finds_the_stream, *[reply] * 5)
    result = call(*words.split(), stdin="line\n")  # which looks for the token in the output
    assert result.status == 1
    assert "\x1b" not in result.out + result.err
    assert not [file for file in home.rglob("*") if file.is_file() and k2.token.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    "words",
    [
        "TOKEN",
        "login TOKEN",
        "streams ls --tokn=TOKEN",
        "streams ls --json=TOKEN",
        "streams ls --account TOKEN",
        "streams ls --profile TOKEN",
        "streams get TOKEN",
        "subs rm TOKEN -s orders",
        "replay -s orders --since TOKEN",
        "replay -s orders --endpoint https://user:TOKEN@localhost",
        "doctor --endpoint https://user:TOKEN@localhost",
        "doctor --stream TOKEN",
    ],
)
def test_a_token_in_the_wrong_place_is_not_repeated(k2, call, words):
    assert call(*words.replace("TOKEN", k2.token).split()).status in (1, 2)


def test_a_token_with_a_line_end_works_and_one_with_a_space_is_not_shown(k2, call):
    assert call("streams", "ls", env=k2.env(f" {k2.token}\r\n")).status == 0
    refused = call("streams", "ls", env=k2.env(f"Bearer {k2.token}"))
    assert refused.status == 2
    assert k2.token not in refused.err


@pytest.mark.parametrize("where", [("-s", "x.example/#"), ("-s", "0" * 32, "--endpoint", "http://x.example")])
def test_a_token_goes_nowhere_that_is_not_safe(k2, call, where):
    assert (call("replay", *where).status, k2.audit.requests.total()) == (2, 0)
