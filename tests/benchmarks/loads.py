"""Records to measure with, a local K2 that serves them from a process of its own, and a watch on the app."""

import gzip
import json
import os
import re
import select
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing import get_context
from random import Random
from threading import Thread

import psutil

from k2tui.emulator import LocalK2
from k2tui.emulator.log import encode
from tests.support.terminal import Terminal

RARE_WORD = "chargeback"
CITIES = ("Lisbon", "Porto", "Berlin", "Paris", "Madrid", "Milan", "Dublin", "Warsaw")
# Half of the records in the last tenth of a stream have these headers.
INCIDENT = {"producer": "checkout-9", "event-type": "order.refused"}
# The ids in each record of a stream's one trail, which takes three hops.
TRAIL = (("request",), ("request", "job"), ("job",), ("job", "file"), ("file",), ("file",))

_SPAN_MS = 6 * 86_400_000
_PATIENCE_S = 180
_EVENTS = ("order.created", "order.paid", "order.shipped", "payment.failed")
_WORDS = ("leave", "at", "the", "door", "ring", "twice", "gift", "wrap", "fragile", "call", "first", "floor")
_TOTAL = re.compile("─ [0-9,]+ of ([0-9,]+)[ \x1b]".encode())
_ESCAPE = re.compile(rb"\x1b\[[0-9;?<>$]*[a-zA-Z]")


@cache
def samples(shape):
    """More than fit in a block, so that repeating them does not help compression."""
    random = Random(1)
    size = {"50 B": 50, "900 kB": 900_000}.get(shape, 300)
    return [_order(number, size, shape, random) for number in range(4 if size > 1000 else 10_000)]


def _order(number, size, shape, random):
    """The first has the highest amount and the rare word, so a count is right only once a scan is whole."""
    amount, city = random.randrange(1000) if number else 999, random.choice(CITIES)
    headers = {
        "event-type": random.choice(_EVENTS),
        "producer": f"checkout-{random.randrange(7)}",
        "k2kit-id": random.randbytes(16).hex(),
    }
    start = f'{{"id":{number},"amount":{amount},"city":"{city}","note":"{"" if number else RARE_WORD}'
    if size > 50:
        sku = ",".join(f'{{"sku":"S{random.randrange(900)}","qty":{random.randrange(9)}}}' for _ in range(3))
        start = f'{{"customer":{{"id":"cus_{random.randrange(10**5)}"}},"items":[{sku}],{start[1:]}'
        start = f'{{"trace":"{random.randbytes(16).hex()}","currency":"EUR","channel":"web",{start[1:]}'
    note = " ".join(random.choices(_WORDS, k=size // 3))[: max(size - len(start) - 2, 0)]
    content = f'{start}{note}"}}'.encode()
    return 0, gzip.compress(content, mtime=0) if shape == "gzip" else content, headers


def fields_of(content):
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    return json.loads(content)


@cache
def orders(shape):
    return [fields_of(content) for _, content, _ in samples(shape)]


def matches_among(count, shape, is_match):
    """Returns how many of a stream's records have fields for which `is_match` is true."""
    verdicts = [is_match(order) for order in orders(shape)]
    rounds, rest = divmod(count, len(verdicts))
    return rounds * sum(verdicts) + sum(verdicts[:rest])


def trail_id(stream, kind="request"):
    return f"{kind[:3]}_{Random(stream + kind).randbytes(6).hex()}"


def _trail(stream, shape, count):
    """Returns the trail's records by position. Each keeps the amount, city and note that it replaces."""
    entries = {}
    for step, kinds in enumerate(TRAIL, 1):
        position = step * count // (len(TRAIL) + 1)
        order = orders(shape)[position % len(orders(shape))]
        fields = {kind: trail_id(stream, kind) for kind in kinds}
        fields |= {name: order[name] for name in ("amount", "city", "note")}
        content = json.dumps(fields).encode()
        if shape == "gzip":
            content = gzip.compress(content, mtime=0)
        entries[position] = 0, content, {}
    return entries


def _without_times(entries):
    return [record.partition(b",")[2] for record in encode(entries)]


class _Calls:
    """The samples over and over, with the incident and the trail, as produce calls of 20 that share a time.

    Stamping each record apart would cost the server a sixth of the two cores that it shares with the app.
    """

    def __init__(self, stream, shape, count, now_ms):
        entries, trail = samples(shape), _trail(stream, shape, count)
        self._count, self._now_ms = count, now_ms
        self._size = min(20, len(entries))
        self._usual = _without_times(entries)
        self._in_incident = self._usual.copy()
        self._in_incident[::2] = _without_times(
            [(at, content, headers | INCIDENT) for at, content, headers in entries[::2]]
        )
        self._trail = dict(zip(trail, _without_times(list(trail.values())), strict=True))

    def __len__(self):
        return self._count

    def __getitem__(self, span):
        (start, stop, _), size, records = span.indices(self._count), self._size, []
        for first in range(start - start % size, stop, size):
            opening = b'{"timestamp_ms":%d,' % (
                self._now_ms - _SPAN_MS * (self._count - first) // self._count
            )
            rests = self._in_incident if first >= 0.9 * self._count else self._usual
            at = first % len(rests)
            records += [opening + rest for rest in rests[at : at + size]]
        for position, rest in self._trail.items():
            if start <= position < stop:
                place = position - start + start % size
                records[place] = records[place].partition(b",")[0] + b"," + rest
        return records[start % size :][: stop - start]


@cache
def _k2():
    os.nice(10)  # it stands for another machine. Linux ignores this where it shares cores by session
    k2 = LocalK2().__enter__()
    k2.switches.write_rate = 0
    return k2


def _env():
    return _k2().env()


def add_stream(name, shape="300 B", count=0):
    """In place of any other of that name, with its records spread over the last six days."""
    k2 = _k2()
    if name in k2.streams:
        k2.delete_stream(k2.streams[name])
    stream, now = k2.add_stream(name), k2.now_ms()
    if count:
        stream.log.add(_Calls(name, shape, count, now), now)


def set_switches(values):
    for name, value in values.items():
        setattr(_k2().switches, name, value)


def length(name):
    return _k2().streams[name].log.end


def store(name, content):
    _k2().streams[name].append([(_k2().now_ms(), content, {})])


def flood(name, rounds):
    """Stores all the 300-byte samples ten times a second, which is 30 MB/s of content."""

    def write():
        started = time.monotonic()
        for number in range(rounds):
            time.sleep(max(started + number / 10 - time.monotonic(), 0))
            _k2().streams[name].fill(10_000, samples("300 B"), _k2().now_ms(), _k2().now_ms())

    Thread(target=write).start()


@contextmanager
def distant_k2():
    """Gives a way to call one of the functions above in the server, and the variables for a k2tui."""
    with ProcessPoolExecutor(1, get_context("spawn")) as server:

        def call(function, *arguments):
            return server.submit(function, *arguments).result()

        yield call, call(_env)


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Watched(Terminal):
    """Matches the app's output as it comes, since keeping a screen would take longer than a frame does."""

    def __init__(self, arguments, env):
        self.started = time.perf_counter()
        super().__init__(arguments, env=env, size=(160, 48))
        self.app_bytes = self.all_bytes = 0  # the most that was resident
        self.captured = 0  # as the title of a filtered list last said
        self._app = psutil.Process(self.process.pid)
        self._weighed = 0
        self._latest = deque(maxlen=5000)  # of what was drawn, to show if a wait fails
        self._fresh = b""

    def until(self, pattern, accept=lambda found: True):
        """The first match in what has been drawn since the last one."""
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            text = _ESCAPE.sub(b"", self._fresh).decode(errors="replace")
            if found := next(filter(accept, reversed(list(re.finditer(pattern, text)))), None):
                self._fresh = b""
                return found
            assert self.process.poll() is None, f"The app ended:\n{text}"
            assert time.monotonic() < deadline, f"Never saw {pattern!r} in:\n{self._last_screen()}"
            self._fresh = self._fresh[-2000:] + self._take(0.05)

    def seconds_for(self, keys, pattern, accept=lambda found: True):
        self.rest(0)
        started = time.perf_counter()
        self.type(keys)
        self.until(pattern, accept)
        return time.perf_counter() - started

    def rest(self, seconds):
        end = time.monotonic() + seconds
        while self._take(max(end - time.monotonic(), 0)) or time.monotonic() < end:
            self._weigh()
        self._fresh = b""

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:4]) for process in (self._app, *self._app.children()))

    def _last_screen(self):
        self.output = b"".join(self._latest)
        return self.text

    def _take(self, seconds):
        if not select.select([self._master], [], [], seconds)[0]:
            self._weigh()
            return b""
        with suppress(OSError):
            data = os.read(self._master, 1 << 20)
            self._latest.append(data)
            if totals := _TOTAL.findall(data):
                self.captured = int(totals[-1].replace(b",", b""))
            return data
        return b""

    def _weigh(self):
        if time.monotonic() > self._weighed + 0.25:
            with suppress(psutil.Error):
                sizes = [process.memory_info().rss for process in (self._app, *self._app.children())]
                self.app_bytes, self.all_bytes = (
                    max(self.app_bytes, sizes[0]),
                    max(self.all_bytes, sum(sizes)),
                )
            self._weighed = time.monotonic()

    def __exit__(self, *failure):
        with suppress(OSError):
            self.press("ctrl+c")
            self.wait()
        super().__exit__(*failure)
