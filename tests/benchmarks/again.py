"""Times questions that an earlier one should have made quick, on the app's own captures and workers.

`python -m tests.benchmarks.again 0.1` is a short run, on a tenth of the records.
"""

import asyncio
import gzip
import io
import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import fastavro

from k2tui.capture import Block, Capture, pack_blocks
from k2tui.filters import parse
from k2tui.model import Decoding, Format, Record
from k2tui.query import CapturedStream, Search, Workers
from tests.benchmarks.loads import samples
from tests.support.waiting import caught_up

RECORDS = 10_000_000
DECODED_RECORDS = 1_000_000  # the first question on Avro takes minutes at ten million
MOST_RETURN_SECONDS = 0.05
MOST_BUNCHED_SECONDS = 0.1
MOST_NARROWED_SHARE = 0.5
MOST_TIMES_JSON = 2

_BLOCK = 1000
_START_MS = 1_790_164_800_000
_AVRO = {
    "type": "record",
    "name": "Order",
    "fields": [
        *({"name": name, "type": "long"} for name in ("id", "amount")),
        *({"name": name, "type": "string"} for name in ("trace", "currency", "channel", "city", "note")),
        {"name": "customer", "type": {"type": "map", "values": "string"}},
        {"name": "items", "type": {"type": "array", "items": {"type": "map", "values": ["string", "long"]}}},
    ],
}


def _as_avro(content):
    output = io.BytesIO()
    fastavro.schemaless_writer(output, _AVRO, json.loads(content))
    return output.getvalue()


def _as_logfmt(content):
    order = json.loads(content)
    order |= {"customer": order["customer"]["id"], "items": ",".join(each["sku"] for each in order["items"])}
    return " ".join(f'{k}="{v}"' if k == "note" else f"{k}={v}" for k, v in order.items()).encode()


_SHAPES = {
    "gzip": (gzip.compress, Decoding()),
    "Avro": (_as_avro, Decoding(Format.AVRO, "order.avsc", schema_data=json.dumps(_AVRO).encode())),
    "logfmt": (_as_logfmt, Decoding()),
}


@contextmanager
def _capture(count, convert=bytes):
    """One record in a hundred has an amount of 990 or more, and the middle hundredth are from an incident."""
    records = [Record(0, convert(content), headers) for _, content, headers in samples("300 B")]
    usual = [Block(records[start : start + _BLOCK]) for start in range(0, len(records), _BLOCK)]
    incident = Block(
        [Record(0, each.content, each.headers | {"producer": "incident"}) for each in usual[0].records]
    )
    blocks = count // _BLOCK
    with TemporaryDirectory() as folder:
        capture = Capture(Path(folder), 10**11)
        for place in range(blocks):
            block = incident if 0 <= place - blocks // 2 < blocks // 100 else usual[place % len(usual)]
            block.timestamps = [_START_MS + (place * _BLOCK + row) // 20 * 1000 for row in range(_BLOCK)]
            block.span = block.timestamps[0], block.timestamps[-1]
            capture.append(pack_blocks([block]))
        yield capture
        capture.close()


async def _times(capture, workers, texts, decoding=Decoding()):  # noqa: B008
    """Returns the seconds and the matches of each filter in turn, on a stream that knows nothing at first."""
    search, found = Search([CapturedStream(capture, decoding=decoding)], workers), []
    await caught_up(search)
    for text in texts:
        started = time.perf_counter()
        search.set_filter(parse(text, now_ms=_START_MS))
        await caught_up(search)
        found.append((time.perf_counter() - started, len(search)))
    search.close()
    return found


def _report(what, seconds, most):
    verdict = "" if seconds <= most else "  MISSED"
    print(f"{what:<52}{seconds * 1000:>7,.0f} ms  (target {most * 1000:,.0f} ms){verdict}", flush=True)
    return seconds <= most


async def _narrowing(workers, count):
    spread, bunched, term = ".amount>=990", "producer=incident", " city=Porto"
    with _capture(count) as capture:
        first, narrowed, again, _, narrowed_bunch = await _times(
            capture, workers, [spread, spread + term, spread, bunched, bunched + term]
        )
        (cold,), (cold_bunch,) = [await _times(capture, workers, [each + term]) for each in (spread, bunched)]
    assert (again[1], narrowed[1], narrowed_bunch[1]) == (first[1], cold[1], cold_bunch[1])
    print(f"{count:,} records, {first[1]:,} matches; with the added term, a full scan takes {cold[0]:.2f} s")
    return [
        _report("Going back to a recent filter", again[0], MOST_RETURN_SECONDS),
        _report("Adding a term, matches spread evenly", narrowed[0], MOST_NARROWED_SHARE * cold[0]),
        _report("Adding a term, matches bunched", narrowed_bunch[0], MOST_BUNCHED_SECONDS),
    ]


async def _decoding(workers, count):
    questions, met = ["city=Porto", "amount>=990"], []
    with _capture(count) as capture:
        _, (plain, expected) = await _times(capture, workers, questions)
    print(f"{count:,} records; a JSON scan takes {plain:.2f} s")
    for name, (convert, decoding) in _SHAPES.items():
        with _capture(count, convert) as capture:
            (first, _), (second, matches) = await _times(capture, workers, questions, decoding)
        assert matches == expected
        what = f"A second question on {name} (the first: {first:.1f} s)"
        met.append(_report(what, second, MOST_TIMES_JSON * plain))
    return met


async def _measure(scale):
    async with Workers() as workers:
        met = await _narrowing(workers, round(RECORDS * scale))
        return all([*met, *await _decoding(workers, round(DECODED_RECORDS * scale))])


def run(scale=1.0) -> bool:
    return asyncio.run(_measure(scale))


if __name__ == "__main__":
    sys.exit(not run(*map(float, sys.argv[1:2])))
