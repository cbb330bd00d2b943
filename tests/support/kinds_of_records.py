"""Three hours of each common kind of record. From the second hour on, the host a1 fails."""

import json
from datetime import UTC, datetime
from random import Random

from k2tui.model import Record

START_MS = 1_791_712_800_000
MINUTES = 180
FAILS_FROM = 100  # minutes
HOSTS = ("a1", "b2", "c3", "d4")
PATHS = ("/cart", "/checkout", "/search", "/login")


class Request:
    def __init__(self, rng, timestamp_ms):
        self.time = datetime.fromtimestamp(timestamp_ms / 1000, UTC)
        self.id = f"{rng.getrandbits(64):016x}"
        self.host = rng.choice(HOSTS)
        self.path = rng.choice(PATHS)
        self.ms = rng.randrange(5, 400)
        self.failed = self.host == "a1" and timestamp_ms >= START_MS + FAILS_FROM * 60_000
        self.status = 503 if self.failed else rng.choice([200, 200, 200, 404])
        self.level = "ERROR" if self.failed else "INFO"
        self.message = f"upstream refused order {self.ms}" if self.failed else f"served in {self.ms} ms"


def text_log(request):
    return f"{request.time:%b %d %H:%M:%S} {request.host} shop[41]: {request.level} {request.message}"


def prose(request):
    return f"request for {request.path} on {request.host} ended with {request.status}"


def access_log(request):
    client = f"10.0.0.{HOSTS.index(request.host) + 1}"
    asked = f'"GET {request.path} HTTP/1.1" {request.status} {request.ms}'
    return f'{client} - - [{request.time:%d/%b/%Y:%H:%M:%S %z}] {asked} "-" "curl/8.1"'


def attributes(values):
    def wrapped(value):
        return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}

    return [{"key": key, "value": wrapped(value)} for key, value in values.items()]


def otlp_log(request, *others):
    logs = [
        {
            "timeUnixNano": f"{logged.time.timestamp() * 1000:.0f}000000",
            "severityText": logged.level,
            "body": {"stringValue": logged.message},
            "attributes": attributes({"http.route": logged.path, "http.status_code": logged.status}),
            "traceId": logged.id,
        }
        for logged in (request, *others)
    ]
    resource = {"attributes": attributes({"service.name": "shop", "host.name": request.host})}
    scopes = [{"scope": {"name": "shop.http"}, "logRecords": logs}]
    return json.dumps({"resourceLogs": [{"resource": resource, "scopeLogs": scopes}]}, separators=(",", ":"))


def logpush(request):
    event = {
        "RayID": request.id,
        "Request": {"URL": f"https://shop.example{request.path}", "Method": "GET"},
        "Response": {"Status": request.status},
    }
    rest = {
        "EventTimestampMs": round(request.time.timestamp() * 1000),
        "EventType": "fetch",
        "Exceptions": [],
    }
    outcome = "exception" if request.failed else "ok"
    worker = {"Outcome": outcome, "ScriptName": f"shop-{request.host}", "WallTimeMs": request.ms}
    return json.dumps({"Event": event, **rest, **worker}, separators=(",", ":"))


def change(request):
    row = {"id": request.ms, "state": "failed" if request.failed else "paid", "total": request.ms * 3}
    source = {
        "connector": "postgresql",
        "db": "shop",
        "table": request.path[1:],
        "lsn": int(request.id[:8], 16),
    }
    before = None if request.ms % 2 else row | {"state": "new"}
    operation = "u" if before else "c"
    return json.dumps(
        {"before": before, "after": row, "source": source, "op": operation}, separators=(",", ":")
    )


def records(kind, per_minute=12):
    rng = Random(1)
    stamps = range(START_MS, START_MS + MINUTES * 60_000, 60_000 // per_minute)
    return [Record(stamp, kind(Request(rng, stamp)).encode()) for stamp in stamps]
