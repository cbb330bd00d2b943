"""A file from someone else: it may name things on this machine, and it may not have arrived whole."""

import gzip
import json
from base64 import b64encode
from pathlib import Path

import pytest
import zstandard

from k2tui.capture import encode_lines
from tests.cases.user import opened, using
from tests.support.captures import payments


async def save(user, name, *keys):
    await user.press("S")
    await user.sees("Save the investigation")
    await user.press(*keys)
    user.app.screen.query_one("Input").value = name
    await user.press("ctrl+s")
    await user.sees(Path(name).exists)
    return Path(name).read_bytes()


@pytest.mark.parametrize("schema", ["~/private.txt", "private.txt", "{home}/private.txt"])
async def test_a_schema_that_it_only_names_is_not_read(tmp_path, monkeypatch, run, schema):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("private.txt").write_bytes(private := b'{"type":"enum","name":"E","symbols":["SECRET"]}')
    stream = {"name": "../orders", "decoding": {"format": "avro", "schema": schema.format(home=tmp_path)}}
    line = {"timestamp_ms": 1, "content": "\0", "k2tui": {"version": 1, "streams": [stream]}}
    Path("theirs.ndjson").write_text(json.dumps(line))

    printed = run("replay", "--file", "theirs.ndjson")
    assert (printed.status, "SECRET" in printed.out) == (0, False)
    assert "names the schema “private.txt” but does not hold it" in printed.err
    async with using(file=Path("theirs.ndjson")) as user:
        assert "SECRET" not in user.screen
        assert b64encode(private) not in await save(user, "mine.ndjson")


async def test_one_that_lacks_records_which_its_manifest_counts_is_not_taken_for_whole(k2, run):
    async with opened(payments(40)) as user:
        whole = await save(user, "whole.ndjson")
        await user.filter("Lisbon")
        matches = await save(user, "matches.ndjson", "down")
    lines = whole.splitlines(keepends=True)
    manifest = json.loads(lines[0])["k2tui"]
    assert (manifest["version"], manifest["records"]) == (1, 40)
    assert json.loads(matches.splitlines()[0])["k2tui"]["records"] == matches.count(b"\n") == 10

    half = b"".join(lines[:20])
    for cut in (half, gzip.compress(half), zstandard.compress(half), matches + half + matches):
        counted = run("replay", "--file", "-", "--count", stdin=cut)
        assert (counted.status, counted.out) == (1, "")
        assert "has 20 of 40 records: it was cut short or filtered" in counted.err
        assert "jq -c 'del(.k2tui)'" in counted.err
    joined = b'{"k2tui":{"version":1,"records":0}}\n' + whole + matches + encode_lines(payments(3))
    counted = run("replay", "--file", "-", "--count", stdin=joined)
    assert (counted.status, counted.out) == (0, "53\n")

    Path("half.ndjson").write_bytes(half)
    orders = k2.add_stream("orders")
    for command in (["produce", "-s", "orders", "--file"], ["serve", "--port", 0, "--load"]):
        refused = run(*command, "half.ndjson")
        assert (refused.status, "20 of 40" in refused.err, orders.records()) == (1, True, [])
    async with using(file=Path("half.ndjson")) as user:
        await user.sees("20 of 40")
        assert user.listed == payments(20)
