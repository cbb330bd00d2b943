"""Measures what masking costs, and how many of the demo's ordinary values it masks wrongly.

`python -m tests.benchmarks.masking 0.1` is a short run. The times are processor time, workers included.
"""

import asyncio
import json
import os
import re
import resource
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import psutil

from k2tui.capture import Block, Capture, encode_lines, pack_blocks
from k2tui.capture.visible import visible
from k2tui.decoding import decode
from k2tui.demo.story import Story
from k2tui.emulator import LocalK2
from k2tui.filters import parse
from k2tui.model import Decoding, Masking, MaskKey, Record
from k2tui.query import CapturedStream, Search, Workers
from tests.benchmarks.loads import samples
from tests.support.command import K2TUI
from tests.support.waiting import caught_up

RECORDS = 300_000
MOST_TIMES_UNMASKED = 4
MOST_TIMES_FOR_A_SECOND_QUESTION = 1.1  # a masked record is a little longer
MOST_WRONG_SHARE = 1 / 10_000

_MASKING = Masking(MaskKey(b"k" * 32))
_WORD = re.compile(rb"[\w.@+-]+")
_BLOCK = 1000


def _records_with_secrets(count):
    """Each has a distinct secret: by turns an address in its content, and a token in a header."""
    random, usual = Random(1), samples("300 B")
    for number in range(count):
        _, content, headers = usual[number % len(usual)]
        if number % 2:
            headers = {**headers, "authorization": f"Bearer {random.randbytes(16).hex()}"}
        else:
            content = b'{"email":"user%d@example.com",%b' % (random.getrandbits(32), content[1:])
        yield Record(number + 1, content, headers)


def _seconds_of(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _replay(records, folder):
    (path := folder / "secrets.ndjson").write_bytes(encode_lines(records))
    with LocalK2() as k2:
        now = k2.now_ms()
        k2.add_stream("orders", [(now - 60_000, record.content, record.headers) for record in records])
        os.environ.update(k2.env())
        met = []
        for name, source in (("a stream", ("-s", "orders")), ("a file", ("--file", path))):
            command = [*K2TUI, "replay", *source, "--json"]
            plain, masked = _seconds_of(command), _seconds_of([*command, "--mask"])
            print(
                f"replay --json of {name}: {plain:.2f} s, masked {masked:.2f} s, {masked / plain:.1f} times"
            )
            met.append(masked <= MOST_TIMES_UNMASKED * plain)
    return all(met)


def _processor_seconds():
    children = [child.cpu_times() for child in psutil.Process().children(recursive=True)]
    return time.process_time() + sum(times.user + times.system for times in children)


async def _second_question(records, folder):
    seconds = []
    async with Workers() as workers:
        for name, masking in (("plain", None), ("masked", _MASKING)):
            (folder / name).mkdir()
            capture = Capture(folder / name, 10**11)
            for start in range(0, len(records), _BLOCK):
                capture.append(pack_blocks([Block(records[start : start + _BLOCK])]))
            capture.set_masking(masking)
            search = Search([CapturedStream(capture)], workers)
            times = []
            for text in ("city=Porto", "amount>=990", "amount<10", "currency=EUR"):
                before = _processor_seconds()
                search.set_filter(parse(text, now_ms=0))
                await caught_up(search)
                times.append(_processor_seconds() - before)
            print(f"Questions, {name}: the first {times[0]:.2f} s, later ones {sum(times[1:]) / 3:.2f} s")
            seconds.append(sum(times[1:]))
            search.close()
            capture.close()
    return seconds[1] <= MOST_TIMES_FOR_A_SECOND_QUESTION * seconds[0]


def words_masked(records):
    """Returns the number of words in the records, and those that masking took out."""
    total, masked = 0, Counter()
    for start in range(0, len(records), _BLOCK):
        part = records[start : start + _BLOCK]
        block = visible(Block(part), Decoding(masking=_MASKING))
        withheld = set(block.withheld)
        for row, (real, shown) in enumerate(zip(part, block.records, strict=True)):
            if row not in withheld:
                words = _words(decode(real.content, real.headers, Decoding()).data, real.headers)
                total += len(words)
                masked.update(set(words).difference(_words(shown.content, shown.headers)))
    return total, masked


def _words(content, headers):
    values = [value for name, value in headers.items() if name != "content-encoding"]
    return _WORD.findall(content + json.dumps(values).encode())


def _demo(scale):
    """The demo's only secrets are its customers' addresses."""
    with LocalK2() as k2:
        Story(k2, scale)
        records = [Record(*entry) for stream in k2.streams.values() for entry in stream.records()]
    total, masked = words_masked(records)
    wrong = Counter({word: count for word, count in masked.items() if b"@" not in word})
    print(f"The demo: {wrong.total():,} of {total:,} words masked wrongly. {wrong.most_common(5) or ''}")
    return wrong.total() <= MOST_WRONG_SHARE * total


def run(scale=1.0) -> bool:
    records = list(_records_with_secrets(round(RECORDS * scale)))
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_STATE_HOME"] = name  # so that the user's own key is not made or read
        met = [_replay(records, folder), asyncio.run(_second_question(records, folder))]
    return all([*met, _demo(scale / 25)])


if __name__ == "__main__":
    sys.exit(not run(*map(float, sys.argv[1:2])))
