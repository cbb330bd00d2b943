"""Times the first answer of W, of patterns and of an empty list's hints, on the app's captures and workers.

`python -m tests.benchmarks.causes 0.1` is a short run, on a tenth of the records.
"""

import asyncio
import json
import sys
import time
from contextlib import aclosing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from k2tui.capture import Block, Capture, pack_blocks
from k2tui.filters import Field, parse
from k2tui.model import Record
from k2tui.query import CapturedStream, Search, Workers
from k2tui.query.explain import explanations
from k2tui.query.no_matches import why_search_is_empty
from k2tui.query.patterns import pattern_lists
from tests.query.test_explain import START, request
from tests.query.test_patterns import message
from tests.support.waiting import caught_up

RECORDS = 10_000_000
MOST_SECONDS = 1.0

_BLOCK = 1000
_DIFFERENT_BLOCKS = 97


def _block(rng, is_incident):
    """Version 4.12 fails on the pro plan. In the incident, a shard times out as well."""
    records = []
    for row in range(_BLOCK):
        fields = request(rng, row) | {"message": message(rng, row), "status": 200}
        if is_incident and fields["shard"] == 3:
            fields["status"] = 504
        elif rng.random() < (0.05 if (fields["version"], fields["plan"]) == ("4.12", "pro") else 0.002):
            fields["status"] = 503
        records.append(Record(0, json.dumps(fields, separators=(",", ":")).encode(), {"source": "edge"}))
    return Block(records)


def fill_capture(capture, blocks):
    """The incident is a hundredth of the records, a third of the way in."""
    rng = Random(1)
    usual = [_block(rng, False) for _ in range(_DIFFERENT_BLOCKS)]
    for place in range(blocks):
        block = _block(rng, True) if 0 <= place - blocks // 3 < blocks // 100 else usual[place % len(usual)]
        block.timestamps, block.span = [START + place * 1000] * _BLOCK, (START + place * 1000,) * 2
        capture.append(pack_blocks([block]))


async def _timed(what, answers, is_right, *, to_the_end):
    """Prints when the first right answer came. Returns whether that was in time."""
    started, first = time.perf_counter(), None
    async with aclosing(answers):
        async for answer, share in answers:
            if first is None and is_right(answer):
                first = time.perf_counter() - started
            if share == 1 or (first and not to_the_end):
                break
    whole = f", all records in {time.perf_counter() - started:.1f} s" if to_the_end else ""
    met = first is not None and first <= MOST_SECONDS
    shown = "never right" if first is None else f"{first:.2f} s"
    print(f"{what:<48}{shown} (target {MOST_SECONDS:g} s){whole}{'' if met else '  MISSED'}", flush=True)
    return met


def _leads(*terms):
    return lambda answer: bool(answer.findings) and set(answer.findings[0].filter.split()) == set(terms)


async def _run(count):
    async def hints():
        yield await why_search_is_empty(search), 1

    async def apply(text):
        search.set_filter(parse(text, now_ms=START))
        await caught_up(search)

    with TemporaryDirectory() as folder:
        stream = CapturedStream(Capture(Path(folder), 10**11))
        fill_capture(stream.capture, count // _BLOCK)
        print(f"{count:,} records; the time to the first right answer")
        async with Workers() as workers:
            search, met = Search([stream], workers), []
            await apply("status=503")
            leads = _leads('version="4.12"', "plan=pro")
            met.append(
                await _timed(
                    "W, on matches spread over the time", explanations(search), leads, to_the_end=True
                )
            )
            await apply("status=504")
            met.append(
                await _timed(
                    "W, on matches in a hundredth of it",
                    explanations(search),
                    _leads("shard=3"),
                    to_the_end=False,
                )
            )
            await apply("staus=503")
            met.append(
                await _timed(
                    "why nothing matches", hints(), lambda said: "status=503" in said[-1], to_the_end=False
                )
            )
            await apply("")
            patterns = pattern_lists(search, Field.parse("message"), 500)
            met.append(
                await _timed(
                    "patterns of all the messages",
                    patterns,
                    lambda found: found.distinct == 4,
                    to_the_end=False,
                )
            )
            search.close()
            stream.close()
    return all(met)


def run(scale=1.0) -> bool:
    return asyncio.run(_run(round(RECORDS * scale)))


if __name__ == "__main__":
    sys.exit(not run(*map(float, sys.argv[1:2])))
