"""The questions that `app` asks of its capture, once the replay and the plain filters have been timed.

Adding a term scans only the earlier matches, but each of their blocks must still be decompressed, so after a
search for plain text it saves only about a quarter. The first SQL query loads only the fields that it names.
The rest follow in the background, and until then a query on another field is as slow as a first one.
A `not exists` that keeps three columns or more spills to disk, and takes over twice an `anti join`'s time.
"""

import itertools
import time
from statistics import quantiles

from tests.benchmarks.costs import measured
from tests.benchmarks.loads import INCIDENT, matches_among, pasted, trail_id
from tests.benchmarks.report import Row
from tests.benchmarks.screen_text import (
    CHANGES,
    CLEAR_FILTER,
    ESCAPE,
    FILTERED,
    WHOLE,
    new_filter,
    timed_filter,
)

_QUERIES = (
    "select city, quantile_cont(amount, 0.95) from orders group by all",
    'select time_bucket(interval 1 hour, _time), "event-type", sum(amount) from orders group by all',
    "select customer.id, count(*) n from orders group by all order by n desc limit 5",
    "select count(*) from orders a where not exists (from orders b where b.id = a.id and b.amount > 990)",
)
_SPILLING = "select max(n) from (select row_number() over (order by trace, note) n from orders)"
_MARKERS = itertools.count()


def _wait_until_idle(app):
    """Returns the seconds that it took."""
    started, before = time.perf_counter(), 0
    while (spent := app.cpu_seconds()) > before + 0.25:
        before = spent
        app.rest(0.5)
    return time.perf_counter() - started - 0.5


def _second_filters(app, count):
    """Starts in the filter box, and leaves it."""
    wide = matches_among(count, "300 B", lambda order: order["amount"] < 10)
    narrow = matches_among(count, "300 B", lambda order: order["amount"] < 10 and order["city"] == "Porto")
    first, _ = timed_filter(app, "amount<10", lambda matches: matches == wide)
    _wait_until_idle(app)
    narrowing = app.seconds_for(pasted(" city=Porto"), f"Records ─ {narrow:,} of ")
    yield Row("Adding a term, beside the first scan", narrowing / first, "times", target=0.5, limit=1)
    seconds, _ = timed_filter(app, "amount<10", lambda matches: matches == wide)
    yield Row("Going back to a recent filter", 1000 * seconds, "ms", target=100, limit=500)
    app.seconds_for("\r" + CLEAR_FILTER, f"Records ─ {count:,} ")


def _explain(app):
    app.seconds_for(new_filter(f"producer={INCIDENT['producer']}"), FILTERED)
    _wait_until_idle(app)
    seconds = app.seconds_for("W", f"▸ 100.0%.*event-type is {INCIDENT['event-type']}")
    yield Row("W on a filter: the first right answer", seconds, "s", target=1, limit=3)
    app.seconds_for(ESCAPE + CLEAR_FILTER, "Records ─ ")


def _first_changes(app):
    """Returns the seconds from `W` to the first answer that has the incident, and that answer."""
    finding = f"(producer {INCIDENT['producer']}|event-type {INCIDENT['event-type']})"
    _wait_until_idle(app)
    started = time.perf_counter()
    app.type("W")
    answer = app.until(f"(?s){CHANGES}(?P<after>..).*{finding}")
    return time.perf_counter() - started, answer


def _changes(app):
    seconds, _ = _first_changes(app)
    yield Row("What changed: the first right answer", seconds, "s", target=3, limit=6)
    app.seconds_for(ESCAPE, "Records ─ ")


def whole_changes(app):
    """`app` holds a tenth of the records, since waiting for all of them would take a quarter of the run."""
    app.seconds_for("\r" + CLEAR_FILTER, "Records ─ ")
    seconds, answer = _first_changes(app)
    with measured() as rest:
        if answer["after"] != WHOLE:
            app.until(CHANGES + WHOLE)
    whole = 10 * (seconds + rest.seconds)
    return Row("What changed: the whole, as ten times a tenth", whole, "s", target=60, limit=120)


def _follow(app):
    app.seconds_for(new_filter(trail_id("orders")), "Records ─ 2 of ")
    _wait_until_idle(app)
    with measured() as whole:
        first = app.seconds_for("*", " \\+[0-9]+h ")  # the time between two steps
        app.until("Following 3 ids\\. ")
    yield Row("Follow: the first records, from the key", first, "s", target=1, limit=4)
    yield Row(
        "Follow: a trail of three hops", whole.seconds, "s", 15, limit=30, cpu_seconds=whole.cpu_seconds
    )
    app.seconds_for(CLEAR_FILTER, "Records ─ ")


def _ask(app, query):
    """The seconds from the paste of a query to its rows."""
    marker = f"answer{next(_MARKERS)}"
    marked = f"select '{marker}', {query.removeprefix('select ')}"
    return app.seconds_for(f":{pasted(marked)}\r", f"▸{marker}")


def _sql(app):
    _wait_until_idle(app)
    with measured() as first:
        _ask(app, _QUERIES[0])
    note = f"the other fields took {_wait_until_idle(app):.0f} s more"
    yield Row("SQL: the first query", first.seconds, "s", 20, 30, cpu_seconds=first.cpu_seconds, note=note)
    later = [_ask(app, query) for query in _QUERIES]
    yield Row(f"SQL: a later query, worst of {len(later)}", max(later), "s", target=1, limit=2.5)
    app.seconds_for(f":{pasted(_SPILLING + ' -- ')}\r", "Running")
    keys = []
    for letter in "QWZXJKVYHUGFPBDNMOAI":
        keys.append(1000 * app.seconds_for(letter, letter))
        app.rest(0.05)
    yield Row("SQL: key to frame while a query runs, p95", quantiles(keys, n=20)[-1], "ms", 25, limit=150)
    _wait_until_idle(app)
    yield Row("SQL: memory of all processes, with a full sort", app.all_bytes / 1e6, "MB", 1000, limit=1400)


def rows(app, count):
    yield from _second_filters(app, count)
    yield from _explain(app)
    yield from _changes(app)
    yield from _follow(app)
    yield from _sql(app)
