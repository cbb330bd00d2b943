"""Seeded accounts in which a request becomes jobs and a job becomes files, each with an id of its own."""

import json
from random import Random
from typing import NamedTuple
from uuid import UUID

from k2tui.model import Record

START_MS = 1_790_000_000_000


class Planted(NamedTuple):
    ids: list[str]  # the request's first
    user: str
    records: list[tuple[str, Record]]  # each after its stream


class World:
    """Users have from one to a dozen requests. Names, forms of id and the formats of streams vary by seed."""

    def __init__(self, seed, requests=120):
        self._random = random = Random(seed)
        self._used = set()
        forms = random.sample(["uuid", "prefixed", "hex", "number", "counter"], 4)
        self._forms = dict(zip(("request", "job", "file", "user"), forms, strict=True))
        self._names = dict(
            zip(self._forms, random.sample(["ref", "key", "id", "who", "tag"], 4), strict=True)
        )
        self._is_text = random.random() < 0.5
        self._is_batched = random.random() < 0.5
        self._counter = 400_000
        self._users = [self._new_id("user") for _ in range(requests // 3)]
        self.streams = {"edge": [], "jobs": [], "workers": [], "files": []}
        self._uploads = []
        self.trails = [self._trail(START_MS + number * 60_000) for number in range(requests)]
        self._write_uploads()
        for records in self.streams.values():
            records.sort(key=lambda record: record.timestamp_ms)

    def _new_id(self, kind):
        random, form = self._random, self._forms[kind]
        self._counter += random.randint(1, 3)
        value = {
            "uuid": str(UUID(int=random.getrandbits(128), version=4)),
            "prefixed": f"{kind[:3]}_{random.getrandbits(24):06x}",
            "hex": f"{random.getrandbits(48):012x}",
            "number": str(random.randrange(10**8, 10**9)),
            "counter": f"{kind[0].upper()}-{self._counter}",
        }[form]
        if value in self._used:
            return self._new_id(kind)
        self._used.add(value)
        return value

    def _fields(self, **ids):
        return {self._names[kind]: int(value) if value.isdigit() else value for kind, value in ids.items()}

    def _add(self, trail, stream, at, content, headers=()):
        data = content if isinstance(content, str) else json.dumps(content)
        record = Record(
            at, data.encode(), {"k2kit-id": f"{self._random.getrandbits(96):024x}", **dict(headers)}
        )
        self.streams[stream].append(record)
        if trail:
            trail.records.append((stream, record))
        return record

    def _trail(self, at):
        random = self._random
        request, user = self._new_id("request"), random.choice(self._users)
        trail = Planted([request], user, [])
        tenant, host = f"t-{int.from_bytes(user.encode()) % 9}", f"web-{random.randint(1, 40)}"
        extras = {"bytes": random.randint(900, 90_000), "at": at, "status": 200, "host": host}
        self._add(trail, "edge", at, self._fields(request=request, user=user) | extras, {"tenant": tenant})
        if random.random() < 0.2:
            self._add(None, "edge", at - 30_000, self._fields(user=user) | {"event": "login", "host": host})
        for _ in range(random.choice([0, 1, 1, 1, 2])):
            job, at = self._new_id("job"), at + random.randint(5, 900)
            trail.ids.append(job)
            self._add(trail, "jobs", at, {"job": self._fields(job=job, user=user)}, {"x-request": request})
            for _ in range(random.choice([1, 1, 2, 3])):
                file, at = self._new_id("file"), at + random.randint(5, 900)
                trail.ids.append(file)
                worker = f"w{random.randint(1, 60)}"
                content = self._fields(job=job) | {"path": f"/out/{file}.csv", "worker": worker}
                if self._is_text:
                    content = f"12:00:01.5 INFO job {job} wrote /out/{file}.csv on {worker} in {at % 977}ms"
                self._add(trail, "workers", at, content)
                self._uploads.append((at + 1000, trail, self._fields(file=file) | {"size": at % 70_001}))
        return trail

    def _write_uploads(self):
        """A batch mixes the files of several trails, and has an id of its own."""
        size = 4 if self._is_batched else 1
        for start in range(0, len(self._uploads), size):
            batch = self._uploads[start : start + size]
            events = [event for _, _, event in batch]
            content = {"batch": f"b{start + 1000}x", "events": events} if self._is_batched else events[0]
            record = self._add(None, "files", batch[-1][0], content)
            for _, trail, _ in batch:
                if ("files", record) not in trail.records:
                    trail.records.append(("files", record))
            if self._is_batched:
                self._add(None, "files", batch[-1][0] + 5, {"batch": content["batch"], "state": "stored"})


class BriefUsers:
    """Each user makes two requests within a minute, and the tenant stands beside the file in a path."""

    def __init__(self, seed, requests=150):
        random = Random(seed)
        self.streams = {"api": [], "jobs": [], "files": []}
        self.trails = []
        for number, job in enumerate(random.sample(range(10**5, 10**6), requests)):
            user, tenant = f"user{100 + number // 2}", f"acme-{number % 50}"
            request, file = f"r{random.getrandbits(40):x}", str(UUID(int=random.getrandbits(128)))
            steps = [
                ("api", {"a": request, "b": user, "c": tenant}),
                ("api", {"a": request, "msg": f"queued job {job}"}),
                ("jobs", {"n": job, "b": user, "host": f"ip-10-0-{number % 70}"}),
                ("jobs", {"n": job, "out": f"s3://bucket/{tenant}/{file}.mp4"}),
                ("files", f"PUT /{tenant}/{file}.mp4 201"),
            ]
            trail = Planted([request, str(job), file], user, [])
            for step, (stream, content) in enumerate(steps):
                text = content if isinstance(content, str) else json.dumps(content)
                record = Record(START_MS + number * 20_000 + step * 900, text.encode(), {})
                self.streams[stream].append(record)
                trail.records.append((stream, record))
            self.trails.append(trail)
