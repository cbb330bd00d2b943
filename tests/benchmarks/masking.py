"""What masking costs on 300,000 records with a secret in each, and what it masks wrongly.

The times are processor time, workers included. With both secrets in every record, the replay of a stream
costs about a sixth more.
"""

import json
import re
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import k2tui
from k2tui.capture import Block, encode_lines
from k2tui.capture.visible import visible
from k2tui.decoding import decode
from k2tui.demo.story import Story
from k2tui.emulator import LocalK2
from k2tui.model import Decoding, Masking, MaskKey, Record
from tests.benchmarks.costs import command_cost, measured
from tests.benchmarks.loads import matches_among, samples
from tests.benchmarks.report import Row

RECORDS = 300_000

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


def _replays(records, path):
    with LocalK2() as k2:
        now = k2.now_ms()
        k2.add_stream("orders", [(now - 60_000, record.content, record.headers) for record in records])
        for name, source in (("a stream", ("-s", "orders")), ("a file", ("--file", path))):
            plain = command_cost("replay", *source, "--json", env=k2.env())
            masked = command_cost("replay", *source, "--json", "--mask", env=k2.env())
            assert masked.output.count(b"\n") == len(records)
            assert b"@example.com" not in masked.output
            yield Row(
                f"replay --mask --json of {name}, beside no mask",
                masked.cpu_seconds / plain.cpu_seconds,
                "times",
                target=4,
                limit=7,
                cpu_seconds=masked.cpu_seconds,
            )


def _later_questions(path, count, *, mask):
    """Returns the processor time of ten questions that follow the first."""
    bounds = range(900, 1000, 10)
    with k2tui.read(files=[path], mask=mask) as records:
        records.count("city=Porto")
        with measured() as cost:
            counts = [records.count(f"amount>={bound}") for bound in bounds]
    assert counts[0] == matches_among(count, "300 B", lambda order: order["amount"] >= bounds[0])
    return cost.cpu_seconds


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
    note = f"{wrong.total():,} of {total:,} {wrong.most_common(5) or ''}"
    return Row("The demo's words masked wrongly", 1e4 * wrong.total() / total, "in 10,000", 1, 1, note=note)


def rows(scale):
    records = list(_records_with_secrets(round(RECORDS * scale)))
    with TemporaryDirectory() as folder:
        path = Path(folder) / "secrets.ndjson"
        path.write_bytes(encode_lines(records))
        yield from _replays(records, path)
        plain = _later_questions(path, len(records), mask=False)
        masked = _later_questions(path, len(records), mask=True)
    # The target is above 1 because a masked record is a little longer.
    yield Row("A second question, beside no mask", masked / plain, "times", target=1.1, limit=1.8)
    yield _demo(scale / 25)
