"""Decoders from other packages, with the manual's example as one of them."""

import json
import re
import struct
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from k2tui.capture import encode_lines
from k2tui.capture.saved import Manifest, SavedStream, with_manifest
from k2tui.decoding import Kind, decode, decoder_names, decoders
from k2tui.model import Decoding, Record

MANUAL = (Path(__file__).parents[2] / "docs" / "decoding.md").read_text(encoding="utf-8")
READING = struct.pack(">Id", 7, 21.5)


def example(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the import path, of this process and its children, with a distribution installed in it."""
    site = tmp_path / "site"
    (info := site / "meter-1.dist-info").mkdir(parents=True)
    (site / "meter.py").write_text(example("python"))
    (site / "broken.py").write_text("import a_library_that_is_missing")
    entries = tomllib.loads(example("toml"))["project"]["entry-points"]["k2tui.decoders"]
    entries |= {"broken": "broken:decode", "cbor": "meter:decode", "quits": "sys:exit"}
    lines = [f"{name} = {target}" for name, target in entries.items()]
    (info / "entry_points.txt").write_text("\n".join(["[k2tui.decoders]", *lines]))
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: meter\nVersion: 1\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    for cached in (decoders._entry_points, decoders._load):
        monkeypatch.setattr(decoders, cached.__name__, decoders.cache(cached.__wrapped__))
    return site


def replay(path, *words):
    command = [sys.executable, "-m", "k2tui", "replay", "--file", str(path), *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_decoder_that_fails_costs_only_the_decoding(site):
    assert decoder_names() == ["msgpack", "cbor", "protobuf", "avro", "broken", "meter", "quits"]
    decoded = decode(READING, {}, Decoding("meter"))
    assert (decoded.data, decoded.label) == (b'{"device":7,"celsius":21.5}', "meter")
    assert decode(b"\x01", {"content-type": "application/cbor"}).data == b"1"  # its name cannot be taken
    problems = {
        "meter": "Not meter: unpack requires a buffer of 12 bytes.",
        "broken": "The decoder broken cannot be loaded: No module named 'a_library_that_is_missing'.",
        "quits": "Not quits: b'short'.",
        "gone": "The decoder gone is not installed.",
    }
    for name, problem in problems.items():
        decoded = decode(b"short", {}, Decoding(name))
        assert (decoded.data, decoded.kind, decoded.problem) == (b"short", Kind.TEXT, problem)
        assert not decoded.complete


def test_a_command_uses_a_decoder_only_when_the_user_names_it(site, tmp_path):
    path = tmp_path / "meters.ndjson"
    lines = encode_lines([Record(1, READING), Record(2, b"short")])
    path.write_bytes(with_manifest(lines, Manifest(1, (SavedStream("meters", decoding=Decoding("meter")),))))

    named = replay(path, "--decode", "meter", "-o", "content")
    assert named.returncode == 0
    assert json.loads(named.stdout.splitlines()[0]) == {"device": 7, "celsius": 21.5}
    assert "1 record could not be decoded. Not meter: unpack requires" in named.stderr

    received = replay(path, "-o", "content")
    assert "celsius" not in received.stdout
    assert "saved with the decoder “meter”" in received.stderr

    mistyped = replay(path, "--decode", "metre")
    assert mistyped.returncode == 2
    assert "Did you mean meter?" in mistyped.stderr
