"""Traffic as numbered periods of time: those below zero are history, and the rest are played live.

The smaller streams are here too, each in another format: JSON, logfmt, gzip, MessagePack and raw bytes.
"""

import asyncio
import gzip
import math
import struct
from collections.abc import Callable
from functools import partial
from itertools import count
from random import Random
from typing import Protocol

from msgspec import json, msgpack

from k2tui.demo import facts
from k2tui.emulator import Entry, Stream

PERIOD_MINUTES = 10
PERIOD_MS = PERIOD_MINUTES * 60_000
PERIODS_A_DAY = 24 * 60 // PERIOD_MINUTES

PRICES = {  # in cents
    "BEANS-1KG": 2890,
    "BEANS-250": 950,
    "CUP-ESP": 720,
    "DRIPPER": 2400,
    "FILTER-100": 490,
    "GRINDER": 14900,
    "KETTLE": 7990,
    "MUG-350": 1250,
    "PRESS-8": 3490,
    "SCALE": 4500,
}

_Sample = tuple[bytes, dict[str, str]]

_SKUS = list(PRICES)
_WAREHOUSES = ("AMS-1", "MAD-2")
_PAGES = ("/", "/", "/basket", "/checkout", "/search?q=grinder", *(f"/p/{sku.lower()}" for sku in _SKUS))
_REFERRERS = (None, None, None, "newsletter", "search", "search", "social")

_REQUESTS_A_PERIOD = 600
_FEWEST_REQUESTS_A_PERIOD = 100  # with fewer, the slow path and the failures would not stand out
_ROUTES = (  # method, path, median milliseconds
    *[("GET", "/api/products", 24)] * 3,
    *[("GET", facts.SLOW_PATH, 70)] * 2,
    *[("GET", "/api/basket", 18), ("POST", "/api/basket", 35)],
    *[("POST", "/api/checkout", 140), ("GET", "/api/account", 30)],
)
_REGIONS = (facts.FAILING_REGION, "eu-central", "us-east", "ap-south")
_VERSIONS = ("2.29.6", "2.30.4", "2.30.4", facts.FAILING_VERSION, facts.FAILING_VERSION)
_STATUSES = {200: 950, 304: 30, 404: 14, 401: 5, 503: 1}  # in a thousand

# Anyone can write to a public stream.
_JUNK = (
    b"",
    b"' OR 1=1 --",
    b"\x1b[2J\x1b[31mscanned by n0b0dy\x1b[0m",
    b'{"event":"page_view","path":"/[/admin]","session":',
    '{"event":"search","query":"コーヒー豆 ☕"}'.encode(),
    b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
)


class DemoTraffic(Protocol):
    history: range
    start_ms: int

    def count(self, period: int) -> int:
        """Returns how many records the period has, without making them."""

    def records(self, period: int) -> list[Entry]:
        """Returns the same records each time, oldest first."""


def period_at(minutes_ago: int) -> int:
    return -minutes_ago // PERIOD_MINUTES


def store_history(traffic: DemoTraffic, stream: Stream) -> None:
    """Appends the past periods, whose records are made only when they are read."""
    latest = traffic.records(traffic.history[-1])
    record_bytes = sum(len(content) for _, content, _ in latest) // len(latest)
    for period in traffic.history:
        start_ms = traffic.start_ms + period * PERIOD_MS
        records = traffic.count(period)
        span_ms = range(start_ms, start_ms + PERIOD_MS)
        stream.append_lazily(records, partial(traffic.records, period), span_ms, records * record_bytes)


async def play(traffic: DemoTraffic, stream: Stream, now_ms: Callable[[], int]) -> None:
    """Stores each record when its time comes, for ever."""
    for period in count():
        for record in traffic.records(period):
            await asyncio.sleep((record[0] - now_ms()) / 1000)
            stream.append([record])


class SteadyTraffic:
    """A day of history and then live traffic, at one rate. The scale thins out only the history."""

    history = range(-PERIODS_A_DAY, 0)

    def __init__(
        self, sample: Callable[[Random], _Sample], per_minute: int, start_ms: int, scale: float
    ) -> None:
        self._sample = sample
        self._per_period = per_minute * PERIOD_MINUTES
        self.start_ms = start_ms
        self._scale = scale

    def count(self, period: int) -> int:
        return math.ceil(self._per_period * self._scale) if period < 0 else self._per_period

    def records(self, period: int) -> list[Entry]:
        return _spread(self, period, Random(f"{self._sample.__name__} {period}"), self._sample)


class RequestLogs:
    """A day of nested request logs, with one slow path and one failing deployment."""

    history = range(-PERIODS_A_DAY, 0)

    def __init__(self, start_ms: int, scale: float) -> None:
        self.start_ms = start_ms
        self._in_history = max(math.ceil(scale * _REQUESTS_A_PERIOD), _FEWEST_REQUESTS_A_PERIOD)

    def count(self, period: int) -> int:
        return self._in_history if period < 0 else _REQUESTS_A_PERIOD

    def records(self, period: int) -> list[Entry]:
        return _spread(self, period, Random(f"requests {period}"), partial(self._request, period))

    def _request(self, period: int, random: Random) -> _Sample:
        method, path, median_ms = random.choice(_ROUTES)
        version, region = random.choice(_VERSIONS), random.choice(_REGIONS)
        [status] = random.choices(list(_STATUSES), list(_STATUSES.values()))
        is_failing = (version, region) == (facts.FAILING_VERSION, facts.FAILING_REGION)
        if is_failing and period >= period_at(facts.FAILING_MINUTES_AGO) and random.random() < 0.5:
            status = 500
        if path == facts.SLOW_PATH and period in range(*map(period_at, facts.SLOW_MINUTES_AGO)):
            median_ms *= 12
        draw = random.getrandbits(32)
        messages = (
            f"cache hit for page:{draw % 9000}",
            f"cache miss for page:{draw % 9000}, filled from 10.2.{draw % 7}.{draw % 251}",
            f"session {draw:08x} renewed for {15 + draw % 45} minutes",
        )
        line = {
            "request": {"id": f"{random.getrandbits(64):016x}", "method": method, "path": path},
            "response": {"status": status, "bytes": int(random.lognormvariate(7.5, 0.8))},
            "latency_ms": round(median_ms * random.lognormvariate(0, 0.4), 1),
            "service": {"version": version, "region": region},
            "message": random.choices(messages, (6, 3, 1))[0],
        }
        return json.encode(line), {"content-type": "application/json"}


def _spread(
    traffic: DemoTraffic, period: int, random: Random, sample: Callable[[Random], _Sample]
) -> list[Entry]:
    """Returns the period's records, at nearly even times."""
    start_ms = traffic.start_ms + period * PERIOD_MS
    total = traffic.count(period)
    return [
        (start_ms + int((index + random.random()) * PERIOD_MS / total), *sample(random))
        for index in range(total)
    ]


def click(random: Random) -> _Sample:
    if random.random() < 0.01:
        return random.choice(_JUNK), {}
    event = {
        "event": random.choice(("page_view", "page_view", "page_view", "add_to_basket")),
        "path": random.choice(_PAGES),
        "referrer": random.choice(_REFERRERS),
        "session": f"{random.getrandbits(12) * 2_654_435_761 % 2**32:08x}",
        "load_ms": int(random.lognormvariate(5.5, 0.5)),
    }
    return json.encode(event), {"device": random.choice(("phone", "phone", "desktop", "tablet"))}


def stock_change(random: Random) -> _Sample:
    change, left = random.choice((-1, -1, -1, -2, -3, 1)), random.randrange(400)
    level, message = ("warn", "stock is low") if left < 12 else ("info", "stock changed")
    line = f'level={level} sku={random.choice(_SKUS)} change={change} left={left} msg="{message}"'
    return line.encode(), {"warehouse": random.choice(_WAREHOUSES)}


def invoice(random: Random) -> _Sample:
    items = [(sku, random.randint(1, 40)) for sku in random.sample(_SKUS, random.randint(3, 8))]
    net = sum(PRICES[sku] * qty for sku, qty in items)
    document = {
        "invoice": f"INV-{random.randrange(10**7):07}",
        "account": f"cafe_{random.randrange(100, 400)}",
        "status": random.choice(("issued", "issued", "paid", "paid", "paid", "overdue")),
        "net_cents": net,
        "vat_cents": net * 21 // 100,
        "lines": [{"sku": sku, "qty": qty, "unit_cents": PRICES[sku]} for sku, qty in items],
    }
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    return gzip.compress(json.encode(document), mtime=0), headers


def reading(random: Random) -> _Sample:
    roaster, celsius = random.randint(1, 4), round(random.gauss(208, 6), 1)
    if roaster == 4:  # an old model, with a binary format of its own
        frame = struct.pack(">HBf", 0xC0FE, roaster, celsius) + random.randbytes(41)
        return frame, {"device": "roaster-4", "content-type": "application/octet-stream"}
    values = {"bean_celsius": celsius, "drum_rpm": random.randint(48, 62), "burner_on": celsius < 210}
    return msgpack.encode(values), {"device": f"roaster-{roaster}", "content-type": "application/msgpack"}
