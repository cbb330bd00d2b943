"""What random use meets: an account with odd streams, ways to start the app, trouble, and things to type."""

import gzip
import json
from pathlib import Path

from k2tui.capture import encode_lines
from k2tui.config import Settings
from k2tui.model import Record, Window
from k2tui.reading import Plan
from k2tui.tui.context import Launch
from tests.cases.inputs import RECORDS, RUDE_ERROR
from tests.tui.running import settings_for

TEXTS = [
    *("ms>200", "kind=paid", "-region=eu", ".user.city=Malmö or ms<5", "level in (WARN, ERROR)", "tags=a"),
    *(".items[](sku=A qty>2)", "since:10m", "until:10:30", "is:marked", "stream:orders", "/time.*out/"),
    *("ms", "user", "timeout", "orders", "orders_dlq", "logs", "billing", "2h", "1", "0", "-1", "1e400"),
    *("select kind, count(*) from records group by all", "select _time, ms from orders", "from logs where"),
    *("out.csv", "saved.ndjson", "..", '{"a":[1,2]}', "a=1\r\nb=2\n", "@name", "((", '"', "\\", " ", ""),
    *("[/b] [red]x", "\x1b[2J\x00\u202e", "注文 👩‍🚒", "x" * 3000, "2026-10-11T10:00:00Z"),
    *("req_70007", "holds(req_70007, job_80007)", "pattern(.)", "ann@example.com", "(?P<n>[0-9]+)", "(?P<"),
]
_ODD = [record for record in RECORDS.values() if len(record.content) < 50_000]
_SPAN_MS = 3_600_000


def _order(random, at):
    order = {
        "ms": random.choice([random.expovariate(0.01)] * 20 + [None, "slow", -1, 2**63, 1e300]),
        "user": {"id": random.randrange(10**6), "city": random.choice(["Malmö", "Porto", "[b]"])},
        "items": [
            {"sku": random.choice("AB"), "qty": random.randrange(5)} for _ in range(random.randrange(3))
        ],
        "tags": random.sample("abc", random.randrange(3)),
    }
    headers = {"kind": random.choice(["paid", "paid", "failed"]), "region": random.choice(["eu", "us"])}
    return at, json.dumps(order).encode(), headers


def _log(random, at):
    line = f"level={random.choice(['INFO', 'WARN'])} ms={random.randrange(900)} timeout after {at % 97}"
    return at, random.choice([line.encode(), gzip.compress(b'{"ms":1}\n{"ms":2}\n')]), {}


def _dead_letter(random, at):
    _, content, headers = _order(random, at)
    return at, content, headers | {"k2kit-dlq-error": "boom"}


def _with_a_story(records):
    """Gives each order a request, a job and an address. In the last third, a new version fails."""
    for number, (at, content, headers) in enumerate(records):
        order = json.loads(content)
        order |= {"request": f"req_{70_000 + number // 2}", "job": f"job_{80_000 + (number + 1) // 4}"}
        order |= {"email": f"user{number % 50}@example.com", "version": "1.4"}
        if number > len(records) * 2 / 3:
            order["version"], headers["kind"] = "1.5", "failed"
        yield at, json.dumps(order).encode(), headers


def start(k2, random):
    """Fills the account, and returns the settings and the launch of one way to start the app."""
    now = k2.now_ms()

    def spread(make, count):
        return [make(random, now - _SPAN_MS + n * _SPAN_MS // count) for n in range(count)]

    k2.add_stream("orders", _with_a_story(spread(_order, 400)))
    k2.add_stream("logs", spread(_log, 100))
    k2.add_stream("orders_dlq", spread(_dead_letter, 5))
    k2.add_stream("odd", [(now - 1000, record.content, record.headers) for record in _ODD])
    k2.add_stream("empty")
    full = k2.add_stream("full")
    for number in range(100):
        full.subscribe(f"consumer-{number}")
    k2.streams["orders"].subscribe("billing")
    k2.streams["orders"].subscribe("production")

    way = random.choices(["replay", "tail", "file", "partial token", "no token"], [10, 1, 3, 1, 0.3])[0]
    if way == "file":
        path = Path("saved.ndjson")
        path.write_bytes(encode_lines([*(Record(*_order(random, now + n)) for n in range(50)), *_ODD]))
        return Settings(api_base_url=k2.api_base_url), Launch(files=(path,))
    if way == "no token":
        return Settings(api_base_url=k2.api_base_url), Launch()
    stream = random.choice(["orders", "orders", "orders", "logs", "orders_dlq", "odd", "full", None])
    others = random.choice([(), (), ("logs", "orders", "odd")]) if stream else ()
    token = k2.token_for(random.choice(["read", "consume"])) if way == "partial token" else None
    plan = Plan() if way == "tail" else Plan(Window(now - 2 * _SPAN_MS), replay=True)
    return settings_for(k2, stream, token=token, read_only=random.random() < 0.1), Launch(others, plan=plan)


def disturb(k2, random):
    """Makes one thing happen at K2: mostly new records, and sometimes a fault or a deleted stream."""
    if not k2.streams:
        return
    stream = random.choice(list(k2.streams.values()))
    what = random.choices(["records", "faults", "error", "delete"], [30, 4, 2, 0.2])[0]
    if what == "records":
        stream.append([_order(random, k2.now_ms()) for _ in range(random.choice([1, 20]))])
    elif what == "faults":
        k2.switches.faults, k2.switches.latency = random.choice([(0, 0), (0, 0), (0, 0.03), (0.2, 0)])
    elif what == "error":
        k2.script(random.choice(["consume", "list_subscriptions", "list_streams", "produce"]), RUDE_ERROR)
    else:
        k2.delete_stream(stream)


def calm(k2):
    """Ends the trouble, so that anything left behind is k2tui's own fault."""
    k2.switches.faults = 0
    k2.switches.scripts.clear()
