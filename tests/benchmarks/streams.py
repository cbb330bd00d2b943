"""The `all` tab on five streams, beside one stream with as many records: ten million.

It is timed as in `app`. The slow link has round trips of 100 ms, consumes of 0.5 s and no limit on bandwidth.
The reads share one memory budget in equal parts, so the largest has fewer batches in flight until the others
have ended. A larger budget would narrow that gap, and pass 400 MB on a fast link.
"""

import time
from random import Random
from statistics import quantiles

from tests.benchmarks.app import JSON_FILTER, JSON_MATCHES, SAMPLES, first_screen_ms
from tests.benchmarks.loads import RARE_WORD, Watched, add_stream, distant_k2, set_switches
from tests.benchmarks.report import Row
from tests.benchmarks.screen_text import PAGE_DOWN, SELECTED, timed_filter

RECORDS = 10_000_000

_NAMES = ("orders", "payments", "emails", "refunds", "shipments")
_SLOW_LINK = {"latency": 0.1, "read_seconds": 0.5}


def _open(names, env):
    return Watched([*(word for name in names for word in ("-s", name)), "--replay"], env)


def _pages(app, matches):
    """The milliseconds from each of up to 200 presses of PgDn to its frame."""
    random, times, selected = Random(1), [], ""

    def has_moved(found):
        nonlocal selected
        before, selected = selected, max(selected, found[1])
        return selected > before

    app.seconds_for("\rg", " 1 / ")
    app.rest(0.3)
    app.seconds_for(PAGE_DOWN, SELECTED, has_moved)
    for _ in range(min(200, matches // 50)):
        app.rest(random.uniform(0.02, 0.06))
        times.append(1000 * app.seconds_for(PAGE_DOWN, SELECTED, has_moved))
    return times


def _scans_and_keys(app, count):
    """The seconds of a text scan and of a JSON scan, and the p95 of a key among the latter's matches."""
    app.until(f"Records ─ {count:,} ")
    app.type("/")
    text, _ = timed_filter(app, RARE_WORD, lambda matches: matches == count // SAMPLES)
    field, _ = timed_filter(app, JSON_FILTER, lambda matches: matches == count // SAMPLES * JSON_MATCHES)
    return text, field, quantiles(_pages(app, count // SAMPLES * JSON_MATCHES), n=20)[-1]


def _changes(app, count):
    """The milliseconds to come back to `all`, to open it on other streams, and to change its filter."""
    one, times = f"of {count // len(_NAMES):,} ", []
    for keys, streams in (("<", 5), ("<", 5), ("\x17", 4)):
        app.seconds_for(">", one)
        app.rest(0.5)
        times.append(1000 * app.seconds_for(keys, f"in {streams} streams"))
        app.rest(0.5)
    app.type("/")
    return max(times[:-1]), times[-1], first_screen_ms(app)


def _load_seconds(names, env, count):
    with _open(names, env) as app:
        app.until("Records")
        started = time.perf_counter()
        app.until(f"Records ─ {count:,} ")
        return time.perf_counter() - started


def rows(scale):
    per_stream = max(round(RECORDS * scale / SAMPLES / len(_NAMES)), 1) * SAMPLES
    count = per_stream * len(_NAMES)
    with distant_k2() as (call, env):
        call(add_stream, "whole", "300 B", count)
        with _open(["whole"], env) as app:
            alone = _scans_and_keys(app, count)
        for name in _NAMES:
            call(add_stream, name, "300 B", per_stream)
        with _open(_NAMES, env) as app:
            merged = _scans_and_keys(app, count)
            back, opened, filtered = _changes(app, count)
        yield Row("Back to the all tab, worst of 2", back, "ms", target=100, limit=300)
        yield Row("The all tab, on other streams", opened, "ms", target=100, limit=300)
        yield Row("First screen of matches, worst of 3", filtered, "ms", target=100, limit=300)
        for what, five, one in zip(("Text scan", "JSON scan", "PgDn at p95"), merged, alone, strict=True):
            yield Row(f"{what}, beside one stream's", five / one, "times", target=1.25, limit=1.8)
        yield Row("Memory of all its processes", app.all_bytes / 1e6, "MB", target=400, limit=500)

        sizes = [SAMPLES * rounds for rounds in (30, 10, 5, 2, 1)]
        for name, size in zip(_NAMES, sizes, strict=True):
            call(add_stream, name, "300 B", size)
        call(set_switches, _SLOW_LINK)
        slowest, together = _load_seconds(_NAMES[:1], env, sizes[0]), _load_seconds(_NAMES, env, sum(sizes))
        yield Row(
            "Loading on a slow link, beside the slowest alone", together / slowest, "times", 1.5, limit=2
        )
