"""The real app with ten million records, in a terminal of 160x48.

It is timed from outside, by the keys that go in and the text that comes out. The key is PgDn, which redraws
every row, and the worst is one that meets a full garbage collection of about 25 ms. jq is given the contents
alone, which spares it the envelope, and its time for a tenth of them is multiplied by ten.
"""

import subprocess
import time
from random import Random
from statistics import median, quantiles

from tests.benchmarks import app_questions
from tests.benchmarks.loads import (
    RARE_WORD,
    Watched,
    add_stream,
    distant_k2,
    flood,
    orders,
    samples,
    store,
)
from tests.benchmarks.report import Row
from tests.benchmarks.screen_text import FILTERED, PAGE_DOWN, SELECTED, number_in, timed_filter

RECORDS = 10_000_000

JSON_FILTER, _JQ_FILTER = ".amount>=990", "select(.amount >= 990)"
SAMPLES = len(samples("300 B"))
JSON_MATCHES = sum(order["amount"] >= 990 for order in orders("300 B"))

_TAIL_SECONDS = 10


def _search(app, count):
    """Waits for the replay, and then tries filters on it."""
    rounds = count // SAMPLES
    app.until("Records")
    started, cpu = time.perf_counter(), app.cpu_seconds()
    app.until(f"Records ─ {count:,} ")
    rate, cpu = count / (time.perf_counter() - started), app.cpu_seconds() - cpu
    yield Row("Replay into the capture", rate, "records/s", 400_000, 200_000, at_least=True, cpu_seconds=cpu)
    app.type("/")
    seconds, cpu = timed_filter(app, RARE_WORD, lambda matches: matches == rounds)
    yield Row("Full text scan", seconds, "s", target=3, limit=6, cpu_seconds=cpu)
    seconds, cpu = timed_filter(app, JSON_FILTER, lambda matches: matches == rounds * JSON_MATCHES)
    yield Row("Full JSON field scan", seconds, "s", target=5, limit=8, cpu_seconds=cpu)
    yield Row("That scan beside jq", _jq_seconds(count) / seconds, "times", target=15, limit=9, at_least=True)
    yield Row("First screen of matches, worst of 3", first_screen_ms(app), "ms", target=100, limit=300)


def first_screen_ms(app):
    cities = ("lisbon", "porto", "paris")
    return 1000 * max(timed_filter(app, city, lambda matches: matches > 48)[0] for city in cities)


def _jq_seconds(count):
    rounds = max(count // SAMPLES // 10, 1)
    lines = b"".join(content + b"\n" for _, content, _ in samples("300 B")) * rounds
    started = time.perf_counter()
    output = subprocess.run(["jq", "-c", _JQ_FILTER], input=lines, capture_output=True, check=True).stdout
    seconds = time.perf_counter() - started
    assert output.count(b"\n") == rounds * JSON_MATCHES
    return seconds * count / (rounds * SAMPLES)


def _keys(env, count):
    """Pages down through the matches of a filter for as long as the replay lasts."""
    random, times, selected = Random(1), [], ""

    def has_moved(found):
        nonlocal selected
        before, selected = selected, max(selected, found[1])
        return selected > before

    with Watched(["-s", "orders", "--replay", "-f", ".amount>=500"], env) as app:
        app.until(FILTERED, lambda found: number_in(found[1]) > 1000)
        app.seconds_for("g", " 1 / ")
        app.rest(0.2)
        app.seconds_for("j", SELECTED, has_moved)
        while app.captured < count or len(times) < 20:
            times.append(1000 * app.seconds_for(PAGE_DOWN, SELECTED, has_moved))
            app.rest(random.uniform(0.02, 0.08))
    yield Row("Key to frame, p95", quantiles(times, n=20)[-1], "ms", target=25, limit=50)
    yield Row("Key to frame, worst", max(times), "ms", target=50, limit=250, note=f"of {len(times)}")
    return app


def _tail(call, env, seconds):
    """The lag is how long ago the newest match on screen was stored."""
    call(add_stream, "busy")
    random, waits, lags, rounds = Random(1), [], [], 10 * seconds
    with Watched(["-s", "busy"], env) as app:
        app.until("quiet")
        for number in range(5):
            app.rest(random.uniform(2, 2.5))  # until the polls are at their slowest
            started = time.perf_counter()
            call(store, "busy", b"knock-%d" % number)
            app.until(f"knock-{number}")
            waits.append(time.perf_counter() - started)
        app.type("/")
        timed_filter(app, JSON_FILTER, lambda matches: True)
        call(flood, "busy", rounds)
        started, shown = time.perf_counter(), 0
        while shown < rounds:
            shown = number_in(app.until(FILTERED)[1]) / JSON_MATCHES
            lags.append(time.perf_counter() - started - (shown - 1) / 10)
    third = len(lags) // 3
    growth = median(lags[-third:]) - median(lags[:third])
    yield Row(f"Tail at 30 MB/s: growth of its lag in {seconds} s", growth, "s", target=0.25, limit=1.5)
    yield Row("Quiet stream, stored to on screen, worst of 5", max(waits), "s", target=1, limit=2)


def _first_frame_seconds(env):
    with Watched(["-s", "orders"], env) as app:
        app.until("Records")
        return time.perf_counter() - app.started


def _on_a_tenth(count, call, env):
    """Yields the row that is too slow to take at full size, and returns the memory before it."""
    call(add_stream, "orders", "300 B", count)
    with Watched(["-s", "orders", "--replay"], env) as app:
        list(_search(app, count))
        all_bytes = app.all_bytes
        yield app_questions.whole_changes(app)
    return all_bytes


def rows(scale):
    count = max(round(RECORDS * scale / SAMPLES / 10), 1) * 10 * SAMPLES
    with distant_k2() as (call, env):
        bytes_with_a_tenth = yield from _on_a_tenth(count // 10, call, env)
        call(add_stream, "orders", "300 B", count)
        with Watched(["-s", "orders", "--replay"], env) as app:
            yield from _search(app, count)
            app_bytes, all_bytes = app.app_bytes, app.all_bytes
            yield from app_questions.rows(app, count)
        paged = yield from _keys(env, count)
        yield Row("Memory of the app", max(app_bytes, paged.app_bytes) / 1e6, "MB", target=120, limit=160)
        yield Row("Memory of all its processes", max(all_bytes, paged.all_bytes) / 1e6, "MB", 300, limit=400)
        growth = all_bytes / bytes_with_a_tenth
        yield Row("That memory beside a tenth of the records", growth, "times", target=1.15, limit=1.5)
        yield from _tail(call, env, _TAIL_SECONDS)
        seconds = median(_first_frame_seconds(env) for _ in range(5))
        yield Row("Start to first frame, median of 5", seconds * 1000, "ms", target=400, limit=800)
