"""`k2tui streams`, and the ways of naming a stream."""

import copy
from pathlib import Path

import pytest

from k2tui.emulator.replies import success
from tests.support.terminal import Terminal

PUBLIC = {"enabled": True, "authentication": False, "cors": {"origins": ["https://shop.example"]}}


def test_ls_and_get_show_the_settings(k2, call):
    clicks = k2.add_stream("clicks", retention_seconds=50 * 3600, http=PUBLIC, worker_binding=False)
    heading, row = map(str.split, call("streams", "ls").out.splitlines())
    assert heading[:5] == ["NAME", "ID", "RETENTION", "HTTP", "WORKER_BINDING"]
    assert row[:5] == ["clicks", clicks.id, "50h", "public", "off"]
    assert "CORS            https://shop.example" in call("streams", "get", "CLICKS").out
    (shown,) = call("streams", "get", "-s", clicks.id.upper(), "--json").objects
    assert (shown["endpoint"], shown["http"]) == (k2.endpoint(clicks), PUBLIC)


def test_a_new_http_input_asks_for_a_token_unless_told_otherwise(k2, call):
    assert "streams update plain --http" in call("streams", "create", "plain").err
    call("streams", "create", "private", "--http", "--retention", "3d")
    assert "anyone" in call("streams", "create", "public", "--http", "--public").err
    plain, private, public = (stream.settings for stream in k2.streams.values())
    assert (plain["http"]["enabled"], plain["retention_seconds"]) == (False, 7 * 86_400)
    assert (private["http"]["authentication"], private["retention_seconds"]) == (True, 3 * 86_400)
    assert public["http"]["authentication"] is False


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        (["--retention", "2h"], {"retention_seconds": 7200}),
        (["--no-worker-binding"], {"worker_binding": {"enabled": False}}),
        (["--private"], {"http": PUBLIC | {"authentication": True}}),
        (["--cors", "*"], {"http": PUBLIC | {"cors": {"origins": ["*"]}}}),
        (["--http"], {}),
    ],
)
def test_changing_one_setting_changes_no_other(k2, call, options, changed):
    clicks = k2.add_stream("clicks", retention_seconds=86_400, http=PUBLIC)
    before = copy.deepcopy(clicks.settings)
    assert call("streams", "update", "clicks", *options).status == 0
    assert clicks.settings == before | changed


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("create a-b", "letters, digits or underscores"),
        ("create new --public", "Add --http"),
        ("create new --retention 5m", "too short"),
        ("update orders", "nothing to change"),
        ("update orders --no-http --no-worker-binding", "needs an input"),
        ("update orders --cors shop.example", "not an origin"),
        ("rm orders -s other --yes", "Two streams"),
        ("rm --yes", "Name the stream"),
    ],
)
def test_a_wrong_change_is_not_sent(k2, call, orders, words, cause):
    result = call("streams", *words.split(), env={"K2_STREAM_ID": orders.id})
    assert result.status == 2
    assert cause in result.err
    assert not {"create_stream", "update_stream", "delete_stream"} & set(+k2.audit.requests)


def test_rm_does_not_claim_to_have_deleted_an_unknown_stream(k2, call, orders):
    assert call("streams", "rm", "0" * 32, "--yes").err.startswith("K2 10200: ")
    assert (call("streams", "rm", "orders", "--yes").status, k2.streams) == (0, {})


def test_on_a_terminal_rm_shows_the_loss_and_needs_the_name(k2, orders):
    orders.subscribe("billing")
    with Terminal(["streams", "rm", orders.id], env=k2.env(), size=(200, 24)) as terminal:
        terminal.wait_for("Type orders to delete it:")
        assert "its 1 subscription, for good: billing." in terminal.text
        assert k2.streams
        terminal.press("orders", "enter")
        assert (terminal.wait(), k2.streams) == (0, {})


def test_a_wrangler_binding_names_a_stream_unless_another_has_that_name(k2, call, orders, tmp_path):
    (tmp_path / "wrangler.toml").write_text(f'[[env.prod.k2]]\nbinding = "EVENTS"\nstream = "{orders.id}"')
    get, env = ("streams", "get", "EVENTS", "--json"), {"CLOUDFLARE_ENV": "prod"}
    assert call(*get, env=env).objects[0]["name"] == "orders"
    events = k2.add_stream("events")
    refused = call(*get, env=env)
    assert refused.status == 2
    assert orders.id in refused.err
    assert events.id in refused.err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
def test_a_full_disk_is_a_message(run, orders):
    with Path("/dev/full").open("wb") as full:
        failed = run("streams", "ls", stdout=full)
    assert (failed.status, failed.err.partition(":")[0]) == (1, "The output cannot be written")


def test_a_time_with_no_zone_in_a_reply_is_an_error_that_names_it(k2, call):
    row = {"id": "a" * 32, "name": "o", "endpoint": k2.url, "retention_seconds": 3600}
    k2.script("list_streams", success([row | {"created_at": "2026-10-11T10:00:00"}]))
    result = call("streams", "ls")
    assert result.status == 1
    assert "created_at" in result.err
