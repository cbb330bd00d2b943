"""Traffic as numbered periods of time: those below zero are history, and the rest are played live."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Protocol

from k2tui.emulator import Entry, Stream

PERIOD_MINUTES = 10
PERIOD_MS = PERIOD_MINUTES * 60_000
PERIODS_A_DAY = 24 * 60 // PERIOD_MINUTES


class Traffic(Protocol):
    history: range
    start_ms: int

    def count(self, period: int) -> int:
        """How many records the period has, without making them."""

    def records(self, period: int) -> list[Entry]:
        """The same ones each time, oldest first."""


def period_at(minutes_ago: int) -> int:
    return -minutes_ago // PERIOD_MINUTES


def store_history(traffic: Traffic, stream: Stream) -> None:
    latest = traffic.records(traffic.history[-1])
    record_bytes = sum(len(content) for _, content, _ in latest) // len(latest)
    for period in traffic.history:
        start_ms, records = traffic.start_ms + period * PERIOD_MS, traffic.count(period)
        span_ms = range(start_ms, start_ms + PERIOD_MS)
        stream.append_lazily(records, partial(traffic.records, period), span_ms, records * record_bytes)


async def play(traffic: Traffic, stream: Stream, now_ms: Callable[[], int]) -> None:
    """Stores each record when its time comes, for ever."""
    for period in count():
        for record in traffic.records(period):
            await asyncio.sleep((record[0] - now_ms()) / 1000)
            stream.append([record])
