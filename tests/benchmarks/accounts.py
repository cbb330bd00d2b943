"""Generated accounts for the benchmark of `changes`: four unlike kinds, with noise and perhaps one incident.

An event is first a dict of roles, such as `route` and `latency`. An incident changes those, and then the
account's kind writes the event as a record, under names that differ from one account to the next.
"""

import json
import math
from datetime import UTC, datetime
from itertools import accumulate
from random import Random
from typing import NamedTuple

from k2tui.model import Gap, Record, Window

MINUTE = 60_000
MINUTES = 180
KINDS = ("nested", "flat", "text")
HELD_OUT_KIND = "fleet"

_PLACES = ["osaka", "lyon", "porto", "tulsa", "perth", "quito", "accra", "turku", "pune", "leeds"]
_PLATFORMS = ["ios", "android", "web", "roku", "tizen", "xbox", "kiosk"]
_ROUTES = ["search", "basket", "login", "feed", "profile", "pay", "stock", "export", "report", "upload"]
_CURRENCIES = {"EUR": 1, "USD": 1.1, "GBP": 0.8, "JPY": 160, "SEK": 11}
_PEOPLE = [
    first + last for first in ("an", "bo", "cy", "di", "ed", "flo") for last in ("na", "rin", "sha", "t")
]
_MESSAGES = [
    "served page {number} from cache",
    "loaded {number} rows for account {hex}",
    "session renewed for {person}",
    "queued message {hex} for delivery",
    "wrote {number} bytes to 10.0.{small}.{small}",
    "permission granted to {person} on folder {number}",
    "cache miss for key item:{number}",
]
_RARE_MESSAGES = [
    "certificate reloaded, valid for {small} days",
    "connection reset by peer 10.1.{small}.{small}",
    "failed to send a metric, will retry in {small} s",
    "configuration refreshed at revision {hex}",
    "slow query took {number} ms",
]
_FAILURES = [
    "upstream timed out after {number} ms",
    "could not get a connection from pool {small}",
    "no space left on volume vol-{hex}",
    "TypeError: total is undefined in order {number}",
]
_NAMES = {
    "place": ["region", "colo", "site", "dc"],
    "platform": ["platform", "client", "device", "os"],
    "tenant": ["tenant", "org", "shop", "workspace"],
    "user": ["user", "uid", "visitor", "member"],
    "id": ["id", "event_id", "ref", "uuid"],
    "version": ["version", "build", "release", "sha"],
    "latency": ["latency_ms", "took", "elapsed", "wall"],
    "amount": ["amount", "total", "price", "value"],
    "batch": ["batch", "shard", "epoch", "lease"],
    "outcome": ["outcome", "result", "state", "disposition"],
}


class Incident(NamedTuple):
    kind: str
    stream: str
    start: int  # minutes into the window
    end: int
    strength: float  # from 0 to 1


class GeneratedStream(NamedTuple):
    name: str
    records: list[Record]
    covered: Window
    gaps: list[Gap]


class GeneratedAccount(NamedTuple):
    streams: list[GeneratedStream]
    window: Window
    incident: Incident | None


INCIDENTS = (
    "silence",
    "surge",
    "dead letters",
    "new version",
    "platform stops",
    "tenant floods",
    "errors",
    "errors in one place",
    "renamed field",
    "changed type",
    "nulls",
    "new message",
    "message stops",
    "slow",
    "slow route",
    "amounts in one currency",
    "creep",
    "creep in one place",
    "repeated ids",
    "short outage",
    "short silence",
)


class Service:
    """One stream's producer, with its own mix of values and its own decoys."""

    def __init__(self, random, kind, start_ms, incident):
        self.random, self.kind, self.start_ms, self.incident = random, kind, start_ms, incident
        self.names = {role: random.choice(names) for role, names in _NAMES.items()}
        self.places = random.sample(_PLACES, random.randint(3, 7))
        self.platforms = random.sample(_PLATFORMS, random.randint(3, 6))
        self.routes = random.sample(_ROUTES, random.randint(4, 9))
        self.medians = {route: random.lognormvariate(4, 0.7) for route in self.routes}
        self.spread = random.uniform(0.3, 0.9)
        self.tenants = [f"t{random.getrandbits(24):06x}" for _ in range(random.choice((25, 300, 2000)))]
        self.tenant_weights = list(accumulate(1 / (rank + 3) for rank in range(len(self.tenants))))
        self.users = random.choice((500, 20_000, 2_000_000))
        self.versions = [f"{random.randint(1, 9)}.{minor}.{random.randint(0, 9)}" for minor in (8, 9, 10)]
        self.error_share = random.choice((0, 0.002, 0.005, 0.015))
        self.failure = random.choice(_FAILURES)
        self.batch_minutes = random.choice((5, 20, 30, 60))
        self.job_minutes = random.choice((0, 15, 15, 30, 60))
        self.job_size, self.job_length = random.uniform(0.5, 4), random.randint(1, 3)
        self.burst_at = random.choice((None, random.randrange(MINUTES), random.randrange(MINUTES)))
        self.burst_length = random.randint(1, 4)
        self.phase = random.uniform(0, 2 * math.pi)
        self.is_access_log = random.random() < 0.4 and not self._needs_fields()
        self.sequence = random.randrange(10**9)
        self.handled = dict.fromkeys(self.places, 0)
        self.drift = dict.fromkeys([*self.places, *self.platforms, *self.routes, "errors", "latency"], 0.0)

    def _needs_fields(self):
        in_access_logs = ("silence", "surge", "errors", "slow", "slow route", "creep", "short outage")
        return self.incident is not None and self.incident.kind not in in_access_logs

    def volumes(self, rate):
        """Returns the records expected in each minute: the time of day, slow swells, and bursts."""
        swing, roughness = self.random.uniform(0.2, 1.0), self.random.choice((0.05, 0.15, 0.3, 0.5))
        volumes, swell = [], 0.0
        for minute in range(MINUTES):
            swell = 0.8 * swell + self.random.gauss(0, roughness / 3)
            level = swing * self._daylight(minute) + swell + self.random.gauss(0, roughness)
            burst = self.random.uniform(2, 5) if self.random.random() < roughness / 15 else 1
            volumes.append(rate * burst * math.exp(level - swing * self._daylight(MINUTES / 2)))
        return volumes

    def _daylight(self, minute, offset=0):
        return math.sin(self.phase + offset + 2 * math.pi * minute / 1440)

    def records(self, volumes):
        records = []
        for minute, volume in enumerate(volumes):
            events = self._minute(minute, volume, sum(volumes) / len(volumes))
            self.random.shuffle(events)
            times = sorted(self.random.randrange(MINUTE) for _ in events)
            for offset, event in zip(times, events, strict=True):
                timestamp_ms = self.start_ms + minute * MINUTE + offset
                records.append(Record(timestamp_ms, *self._write(event, timestamp_ms)))
        return records

    def _minute(self, minute, volume, usual_volume):
        random = self.random
        for name, drift in self.drift.items():
            self.drift[name] = 0.9 * drift + random.gauss(0, 0.15 if name == "errors" else 0.04)
        mix = {
            role: list(accumulate(self._weight(value, rank, minute) for rank, value in enumerate(values)))
            for role, values in (("place", self.places), ("platform", self.platforms), ("route", self.routes))
        }

        def make(expected, **roles):
            count = max(round(random.gauss(expected, math.sqrt(expected))), 0)
            return [self._event(minute, mix) | roles for _ in range(count)]

        events = make(volume)
        if self.job_minutes and (minute + 7) % self.job_minutes < self.job_length:
            job = {
                "route": "reindex",
                "user": "scheduler",
                "message": "reindexed shard {small}",
                "latency": 900,
            }
            events += make(usual_volume * self.job_size, **job)
        if self.burst_at is not None and 0 <= minute - self.burst_at < self.burst_length:
            one_user = {"user": "u77", "tenant": self.tenants[-2], "route": self.routes[-1]}
            events += make(usual_volume * 2, place=self.places[0], platform=self.platforms[0], **one_user)
        if random.random() < 0.05:
            events += make(random.choice((1, 1, 3)), message=random.choice(_RARE_MESSAGES))
        if self.incident and self.incident.start <= minute < self.incident.end:
            return self._with_incident(events, minute, lambda share, **roles: make(volume * share, **roles))
        return events

    def _weight(self, value, rank, minute):
        return math.exp(self.drift[value] + 0.5 * self._daylight(minute, offset=rank * 2)) / (rank + 2)

    def _event(self, minute, mix):
        random = self.random
        route = random.choices(self.routes, cum_weights=mix["route"])[0]
        currency = random.choices(list(_CURRENCIES), (8, 6, 3, 2, 1))[0]
        load = self.drift["latency"] + 0.3 * self._daylight(minute)
        return {
            "id": f"{random.getrandbits(64):016x}",
            "route": route,
            "place": random.choices(self.places, cum_weights=mix["place"])[0],
            "platform": random.choices(self.platforms, cum_weights=mix["platform"])[0],
            "tenant": random.choices(self.tenants, cum_weights=self.tenant_weights)[0],
            "user": f"u{random.randrange(self.users)}",
            "version": self.versions[random.random() < 0.8],
            "failure": "request failed" if random.random() < self._error_share() else None,
            "latency": self.medians[route] * random.lognormvariate(load, self.spread),
            "currency": currency,
            "amount": round(_CURRENCIES[currency] * random.lognormvariate(3.5, 0.8), 2),
            "coupon": None if random.random() < 0.03 else random.choice(("none", "none", "spring", "staff")),
            "message": random.choices(_MESSAGES, (9, 7, 5, 4, 3, 2, 2))[0],
            "batch": f"b{(self.start_ms // MINUTE + minute) // self.batch_minutes * 7919 % 65536:04x}",
        }

    def _error_share(self):
        return self.error_share * math.exp(self.drift["errors"])

    def _with_incident(self, events, minute, make):
        kind, strength = self.incident.kind, self.incident.strength
        if kind in ("silence", "short silence"):
            return []
        if kind == "surge":
            return events + make(3 + 5 * strength)
        if kind == "tenant floods":
            return events + make(0.4 + 2 * strength, tenant=self.tenants[-5])
        if kind == "platform stops":
            return [event for event in events if event["platform"] != self.platforms[-1]]
        if kind == "message stops":
            return [event for event in events if event["message"] != _MESSAGES[3]]
        if kind == "repeated ids":
            return events + [event for event in events if self.random.random() < 0.05 + 0.3 * strength]
        for event in events:
            event.update(self._changed_roles(event, minute))
        return events

    def _changed_roles(self, event, minute):
        kind, _, start, end, strength = self.incident
        luck, progress = self.random.random(), (minute - start) / (end - start)
        is_in_place = event["place"] == self.places[1]
        slow = {"latency": event["latency"] * (2.2 + 5 * strength)}
        creeping = {"latency": event["latency"] * (1 + progress * (2.5 + 4 * strength))}
        failing = {"failure": self.failure}
        applies, roles = {
            "new version": (
                luck < min(0.1 + (minute - start) / 30, 0.3 + strength),
                {"version": self.versions[2]},
            ),
            "errors": (luck < 0.04 + 0.15 * strength, failing),
            "errors in one place": (is_in_place and luck < 0.15 + 0.4 * strength, failing),
            "short outage": (luck < 0.3 + 0.6 * strength, failing),
            "renamed field": (luck < 0.4 + strength, {"is_renamed": True}),
            "changed type": (luck < 0.2 + strength, {"amount": f"{event['amount']} {event['currency']}"}),
            "nulls": (luck < 0.2 + 0.6 * strength, {"coupon": None}),
            "new message": (luck < 0.02 + 0.1 * strength, {"message": "falling back to replica {small}"}),
            "slow": (True, slow),
            "slow route": (event["route"] == self.routes[2], slow),
            "amounts in one currency": (event["currency"] == "GBP", {"amount": round(event["amount"] * 100)}),
            "creep": (True, creeping),
            "creep in one place": (is_in_place, creeping),
        }[kind]
        return roles if applies else {}

    def _write(self, event, timestamp_ms):
        random = self.random
        self.sequence += 1
        self.handled[event["place"]] += 1
        event["time"] = datetime.fromtimestamp(timestamp_ms / 1000, UTC).isoformat(timespec="milliseconds")
        event["heap"] = round(200 + timestamp_ms / MINUTE % 23 * 20 + random.gauss(0, 10))  # a sawtooth
        event["text"] = (event["failure"] or event["message"]).format(
            number=random.randrange(5000),
            small=random.randrange(30),
            hex=f"{random.getrandbits(32):08x}",
            person=random.choice(_PEOPLE),
        )
        event["status"] = 503 if event["failure"] else random.choices((200, 304, 404), (90, 7, 3))[0]
        return getattr(self, f"_write_{self.kind}")(event)

    def _named(self, event, *roles):
        fields = {self.names.get(role, role): event[role] for role in roles}
        if "amount" in roles and event.get("is_renamed"):
            fields["gross"] = fields.pop(self.names["amount"])
        return fields

    def _write_nested(self, event):
        document = {
            "at": event["time"],
            "request": {"path": f"/api/{event['route']}", **self._named(event, "id", "user", "tenant")},
            "response": {"code": event["status"], self.names["latency"]: round(event["latency"], 1)},
            "cart": self._named(event, "amount", "currency", "coupon"),
            "node": {"handled": self.handled[event["place"]], **self._named(event, "place", "heap", "batch")},
            "logs": [{"text": event["text"]}],
        }
        return json.dumps(document).encode(), self._named(event, "version", "platform")

    def _write_flat(self, event):
        roles = (
            "id",
            "user",
            "tenant",
            "place",
            "platform",
            "version",
            "amount",
            "currency",
            "coupon",
            "batch",
        )
        document = self._named(event, *roles) | {
            "seq": self.sequence,
            "hour": event["time"][:13],
            "action": event["route"],
            "step": "_".join(event["message"].split()[:2]).partition("_{")[0],
            self.names["outcome"]: "bounced" if event["failure"] else "done",
            self.names["latency"]: round(event["latency"]),
        }
        return json.dumps(document).encode(), {}

    def _write_text(self, event):
        if self.is_access_log:
            address = f"10.4.{sum(event['user'].encode()) % 250}.{len(event['user'])}"
            request = f'"GET /{event["route"]}/{self.random.randrange(900)} HTTP/1.1"'
            line = (
                f"{address} - - [{event['time']}] {request} {event['status']} {event['latency'] / 1000:.3f}"
            )
            return line.encode(), {}
        level = "ERROR" if event["failure"] else "INFO"
        roles = (
            "id",
            "user",
            "tenant",
            "place",
            "platform",
            "version",
            "route",
            "amount",
            "currency",
            "coupon",
        )
        pairs = " ".join(f"{name}={_logfmt(value)}" for name, value in self._named(event, *roles).items())
        prefix = f"{event['time']} {level} [worker-{self.sequence % 8}]"
        return f"{prefix} {event['text']} in {event['latency']:.0f}ms {pairs}".encode(), {}


class Fleet(Service):
    """Devices that upload in batches, with most fields in headers. Nothing is to be tuned on this kind."""

    device = None

    def volumes(self, rate):
        """Returns a slow tide with an hourly ripple, and minutes that are heavy-tailed."""
        tide, shape = self.random.uniform(0.1, 0.8), self.random.choice((4, 10, 40))
        volumes = []
        for minute in range(MINUTES):
            level = tide * (self._daylight(minute) - self._daylight(MINUTES / 2))
            ripple = 1 + 0.2 * math.cos(2 * math.pi * minute / 60)
            volumes.append(rate * math.exp(level) * ripple * self.random.gammavariate(shape, 1 / shape))
        return volumes

    def _event(self, minute, mix):
        """Most events come from the same device as the one before."""
        event = super()._event(minute, mix)
        if self.device and self.random.random() < 0.6:
            event |= self.device
        self.device = {role: event[role] for role in ("user", "tenant", "place", "platform", "version")}
        return event

    def _write_fleet(self, event):
        headers = {
            "ce-id": event["id"].upper(),
            "ce-time": event["time"],
            "ce-source": f"//fleet/{event['place']}",
            "ce-type": f"com.example.{event['route']}.v1",
            "grpc-status": "UNAVAILABLE" if event["failure"] else "OK",
            "firmware": f"fw{event['version']}",
            "model": event["platform"],
            "operator": event["tenant"],
            "upload-window": event["batch"],
            "attempt": str(1 + int(self.random.expovariate(3))),
        }
        reading = self._named(event, "amount", "currency", "coupon")
        document = {
            "device": event["user"],
            "readings": [reading],
            "rtt": f"{event['latency'] / 1000:.3f}s",
            "odometer": self.handled[event["place"]] * 17,
            "diagnostic": f"[{self.sequence % 4}] agent: {event['text']}",
        }
        return json.dumps(document).encode(), headers


def _logfmt(value):
    return value if isinstance(value, str) and " " not in value else json.dumps(value)


def _dead_letters(random, start_ms, incident):
    records = []
    trickle = random.choice((0, 0.03, 0.2))
    for minute in range(MINUTES):
        errors = ["ValueError: the address has no postcode"] * (random.random() < trickle)
        if incident and incident.start <= minute:
            count = round(random.expovariate(1) * (1 + 20 * incident.strength))
            errors += [f"KeyError: no price for item {random.randrange(900)}" for _ in range(count)]
        for error in errors:
            content = json.dumps({"order": random.randrange(10**9)}).encode()
            timestamp_ms = start_ms + minute * MINUTE + random.randrange(MINUTE)
            records.append(Record(timestamp_ms, content, {"k2kit-dlq-error": error}))
    return sorted(records, key=lambda record: record.timestamp_ms)


def _plan_incident(random, kind):
    stream = "rejects" if kind == "dead letters" else "alpha"
    start, end = random.randint(60, 160), MINUTES
    if kind.startswith("creep"):
        start = random.randint(45, 110)
    elif kind.startswith("short"):
        start = random.randint(30, 150)
        end = start + random.randint(5, 14)
    elif kind != "dead letters" and random.random() < 0.2:
        start = random.randint(45, 120)
        end = start + random.randint(20, 45)
    return Incident(kind, stream, start, end, random.random())


def _as_read(random, name, records, window, *, may_lack):
    """Returns the stream as a read finds it: perhaps with a gap, or cut short by retention."""
    luck = random.random() if may_lack else 1
    edge_ms = window.since_ms + random.randint(20 * MINUTE, 120 * MINUTE)
    if luck < 0.15:
        kept = [record for record in records if record.timestamp_ms >= edge_ms]
        return GeneratedStream(name, kept, Window(edge_ms, window.until_ms), [])
    if luck < 0.3:
        lost = Window(edge_ms, edge_ms + 25 * MINUTE)
        kept = [record for record in records if record.timestamp_ms not in lost]
        return GeneratedStream(name, kept, window, [Gap("lost", lost.since_ms, lost.until_ms)])
    return GeneratedStream(name, records, window, [])


def generate(seed, kind, incident_kind=None, volumes=None):
    """Returns three hours of four streams. `volumes(random)` gives a stream's records in each minute."""
    random = Random(f"{seed} {kind}")
    start_ms = 1_791_676_800_000 + random.randrange(1440) * MINUTE
    window = Window(start_ms, start_ms + MINUTES * MINUTE)
    incident = _plan_incident(random, incident_kind) if incident_kind else None
    rates = {
        "alpha": random.uniform(40, 120),
        "beta": random.uniform(10, 60),
        "gamma": random.uniform(0.1, 6),
    }
    streams = []
    for name, rate in rates.items():
        own_incident = incident if incident and incident.stream == name else None
        producer = Fleet if kind == HELD_OUT_KIND else Service
        service = producer(random, kind, start_ms, own_incident)
        records = service.records(volumes(random) if volumes else service.volumes(rate))
        streams.append(_as_read(random, name, records, window, may_lack=own_incident is None))
    letters = _dead_letters(random, start_ms, incident if incident_kind == "dead letters" else None)
    streams.append(GeneratedStream("rejects", letters, window, []))
    return GeneratedAccount(streams, window, incident)
