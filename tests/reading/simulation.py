"""A K2 with no sockets, on a loop whose clock jumps, so that minutes of any server take milliseconds."""

import asyncio
import itertools
import json
import selectors
from base64 import b64encode
from bisect import insort
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from random import Random
from types import SimpleNamespace

from k2tui.errors import K2Error, LeaseLost, SubscriptionNotFound, Unreachable
from k2tui.model import Lag
from k2tui.reading import Source
from k2tui.temporary import TemporarySubscription

NOW_MS = 1_800_000_000_000


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting for another"
        self.now += timeout
        return []


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.jumper = _JumpingSelector()
        super().__init__(self.jumper)

    def time(self):
        return self.jumper.now


def simulate(main):
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        return runner.run(asyncio.wait_for(main, 50_000))


@dataclass
class Behaviour:
    """Shares are of consumes, and times are in seconds."""

    latency: float = 0.05
    read_s: float = 0
    record_s: float = 0
    empty_s: float = 0  # to find nothing
    bytes_per_s: float = 1e9
    hitch_s: float = 0  # the most for which a reply pauses after its head
    hitch_at: dict = field(default_factory=dict)  # that pause exactly, by the place at which a batch starts
    batch_records: int = 10_000
    leases: int = 128
    reserves: bool = False
    whole_repeats: bool = True
    short: float = 0
    empty: float = 0
    faults: float = 0
    late: float = 0  # gets a 504, and is carried out after its worker's next ack
    records_first: bool = False
    stall: tuple[int, float] = (0, 0)  # from this place in the log, replies are empty for so long
    lag: str = "available"
    lag_excess: int = 0
    lag_cache_s: float = 0
    stamp_skew_ms: int = 0  # by which the clock that stamps records is ahead of the one for `created_at`
    on_grant: dict = field(default_factory=dict)  # what to call at the nth grant


def refusal(code, status):
    error = K2Error(f"K2 {code}", code=code, status=status)
    error.retryable = True
    return error


class SimulatedK2:
    """One stream. A record's content is its place in the log."""

    def __init__(self, stamps, behaviour, seed=0, padding=0):
        self.stamps, self.behaviour, self.random = list(stamps), behaviour, Random(seed)
        self.oldest = 0  # the records before this place have expired
        self.slept = 0
        self.subscriptions = []
        self.grants = self.downloaded = self.lag_requests = 0
        self._padding = padding
        self._link_free_at = 0
        self._lags = {}

    def clock(self):
        return asyncio.get_running_loop().time() + self.slept

    def now_ms(self):
        return NOW_MS + round(1000 * self.clock())

    def source(self, retention_seconds=None):
        client = SimpleNamespace(clock=self, subscriptions=self.named)
        return Source(self, client, self.lag, retention_seconds=retention_seconds)

    def chance(self, share):
        return self.random.random() < share

    def subscribe(self, start_at):
        self.subscriptions.append(SimulatedSubscription(self, start_at))
        return self.subscriptions[-1]

    @asynccontextmanager
    async def subscription(self, client, purpose, start_at, account_id, **_):
        await self.travel()
        subscription = self.subscribe(start_at)
        await self.travel()
        yield subscription

    @asynccontextmanager
    async def placing(self, client, name, account_id):
        subscription = self.subscribe("earliest")
        subscription.name = name
        try:
            yield subscription
        except BaseException:
            subscription.is_deleted = not subscription.is_shared
            raise

    async def named(self, name):
        return [each for each in self.subscriptions if each.name == name and not each.is_deleted]

    async def lag(self, subscription_id):
        await self.travel()
        self.lag_requests += 1
        behaviour, subscription = self.behaviour, self.subscriptions[int(subscription_id)]
        then, count = self._lags.get(subscription_id, (-1e9, 0))
        if self.clock() - then >= behaviour.lag_cache_s:
            count = len(self.stamps) - subscription.committed() + behaviour.lag_excess
            self._lags[subscription_id] = self.clock(), count
        await self.travel()
        return Lag(behaviour.lag, count if behaviour.lag == "available" else None)

    async def produce(self, per_second, seconds=1e9):
        """Stores records in small groups, some of them stamped a little before the last."""
        for _ in range(int(min(seconds * 20, 10**6))):
            await asyncio.sleep(0.05)
            count = int(per_second / 20) + self.chance(per_second / 20 % 1)
            self.stamps += [
                self.now_ms() + self.behaviour.stamp_skew_ms - self.random.choice([0, 0, 900])
            ] * count

    async def travel(self):
        await asyncio.sleep(self.behaviour.latency * self.random.uniform(0.2, 0.8))

    async def cross_link(self, size):
        self.downloaded += size
        self._link_free_at = max(self._link_free_at, self.clock()) + size / self.behaviour.bytes_per_s
        await asyncio.sleep(self._link_free_at - self.clock())

    def body(self, batch_id, until_ms, places):
        content = (b64encode(b"%d" % place + b" " * self._padding).decode() for place in places)
        records = [{"timestamp_ms": self.stamps[at], "content": each} for at, each in zip(places, content)]  # noqa: B905
        fields = [("batch_id", batch_id), ("leased_until_ms", until_ms), ("records", records)]
        return json.dumps(
            {"result": dict(reversed(fields) if self.behaviour.records_first else fields)}
        ).encode()


class SimulatedReply:
    length, hitch_s = None, 0

    def __init__(self, k2, whole, is_cut):
        self._k2, self._whole, self._is_cut = k2, whole, is_cut
        self.body, self.received, self.complete = bytearray(), 0, False

    async def read(self, at_least=1 << 40):
        if self.hitch_s:
            await asyncio.sleep(self.hitch_s)
        while not self.complete and self.received < at_least:
            piece = self._whole[self.received : min(at_least, self.received + 65_536)]
            await self._k2.cross_link(len(piece))
            self.body += piece
            self.received += len(piece)
            self.complete = self.received == len(self._whole)
            if self._is_cut and self.complete:
                raise Unreachable("cut")
        return self.body

    async def read_into(self, buffer):
        buffer[:] = await self.read()
        return buffer


class SimulatedSubscription:
    is_shared = False
    first_records = TemporarySubscription.first_records
    held_batch_id = TemporarySubscription.held_batch_id

    def __init__(self, k2, start_at):
        self.id, self.is_deleted = str(len(k2.subscriptions)), False
        self.name = f"subscription-{self.id}"
        self.leases = {}  # by worker: batch id, places, and the end of the lease
        self._k2, self._created_ms = k2, k2.now_ms()
        self._cursor = k2.oldest if start_at == "earliest" else len(k2.stamps)
        self._returned, self._late, self._tasks = [], {}, set()
        self._repeats = set()  # where the batches that were nacked, or expired, end
        self._reserved = {}  # by worker: what a read that is under way will give back
        self._stalled_at = None
        self._ids = itertools.count()

    def unacked(self):
        ranges = [
            *(places for _, places, _ in self.leases.values()),
            *(range(*run) for run in [*self._returned, *self._reserved.values()]),
        ]
        places = itertools.chain(*ranges, range(self._cursor, len(self._k2.stamps)))
        return sorted(place for place in places if place >= self._k2.oldest)

    def committed(self):
        starts = [*(places.start for _, places, _ in self.leases.values()), *(at for at, _ in self._returned)]
        return max(min([self._cursor, *starts]), self._k2.oldest)

    async def describe(self):
        await self._arrive()
        return SimpleNamespace(created_ms=self._created_ms)

    @asynccontextmanager
    async def open_batch(self, worker, count):
        k2, behaviour = self._k2, self._k2.behaviour
        await self._arrive()
        if k2.chance(behaviour.late):
            self._late[worker] = count
            raise Unreachable("504")
        fault = k2.random.choice(["storage", "lost", "cut"]) if k2.chance(behaviour.faults) else None
        if worker in self.leases and self.leases[worker][0] is None:
            raise refusal(10217, 409)
        if worker not in self.leases:
            if len(self.leases) >= behaviour.leases:
                raise refusal(10216, 429)
            await self._grant(worker, count, finds=fault != "storage" and not k2.chance(behaviour.empty))
            if behaviour.empty_s and worker not in self.leases:
                await asyncio.sleep(behaviour.empty_s)
        if lease := self.leases.get(worker):
            lease[2] = k2.now_ms() + 300_000
        whole = k2.body(lease[0], lease[2], lease[1]) if lease else k2.body(None, None, ())
        await k2.travel()
        if fault in ("storage", "lost"):
            raise refusal(10214, 503) if fault == "storage" else Unreachable("lost")
        reply = SimulatedReply(k2, whole, fault == "cut")
        await reply.read(150)
        reply.hitch_s = behaviour.hitch_s and behaviour.hitch_s * k2.random.random() ** 3
        reply.hitch_s += behaviour.hitch_at.get(lease[1].start, 0) if lease else 0
        yield reply

    async def ack(self, batch_id, worker):
        await self._arrive()
        self._release(batch_id)
        if (count := self._late.pop(worker, None)) and worker not in self.leases:
            self._tasks.add(asyncio.create_task(self._grant(worker, count)))
        await self._k2.travel()

    async def nack(self, batch_id, worker):
        await self._arrive()
        if places := self._release(batch_id):
            self._repeat(places)
        await self._k2.travel()

    async def extend(self, batch_id, worker):
        await self._arrive()
        if worker not in self.leases or self.leases[worker][0] != batch_id:
            raise LeaseLost("K2 10218")
        self.leases[worker][2] = self._k2.now_ms() + 300_000
        return self.leases[worker][2]

    async def _arrive(self):
        k2 = self._k2
        await k2.travel()
        if self.is_deleted:
            raise SubscriptionNotFound("K2 10215")
        if k2.chance(k2.behaviour.faults / 2):
            raise refusal(10211, 503)
        for batch_id, places, until_ms in list(self.leases.values()):
            if batch_id and until_ms < k2.now_ms():
                self._release(batch_id)
                self._repeat(places)

    async def _grant(self, worker, count, *, finds=True):
        k2, behaviour = self._k2, self._k2.behaviour
        self._cursor = max(self._cursor, k2.oldest)
        self._returned = [(max(start, k2.oldest), stop) for start, stop in self._returned if stop > k2.oldest]
        start, end = self._returned[0] if self._returned else (self._cursor, len(k2.stamps))
        if start >= behaviour.stall[0] and behaviour.stall[1]:
            self._stalled_at = self._stalled_at or k2.clock()
            end = start if k2.clock() < self._stalled_at + behaviour.stall[1] else end
        if start == end or not (finds or behaviour.reserves):
            return
        fitting = min(count, behaviour.batch_records, end - start)
        stop = start + finds * (k2.random.randint(1, fitting) if k2.chance(behaviour.short) else fitting)
        reserved = min(start + count, end) if behaviour.reserves else stop
        if self._returned and end in self._repeats and behaviour.whole_repeats:
            if not finds:
                return
            self._repeats.remove(end)
            stop = reserved = end
        if self._returned:
            self._returned.pop(0)
            self._give_back(reserved, end)
        else:
            self._cursor = reserved
        self.leases[worker] = lease = [None, range(start, stop), 0]
        self._reserved[worker] = stop, reserved
        await asyncio.sleep(
            behaviour.read_s * k2.random.uniform(0.5, 1.5) + behaviour.record_s * (stop - start)
        )
        self._give_back(*self._reserved.pop(worker))
        lease[0], lease[2] = f"batch-{next(self._ids)}", k2.now_ms() + 300_000
        if not finds:
            del self.leases[worker]
        k2.grants += 1
        behaviour.on_grant.get(k2.grants, lambda _: None)(self)

    def _repeat(self, places):
        self._give_back(places.start, places.stop)
        self._repeats.add(places.stop)

    def _give_back(self, start, stop):
        if start < stop:
            insort(self._returned, (start, stop))

    def _release(self, batch_id):
        holder = next((worker for worker, lease in self.leases.items() if lease[0] == batch_id), None)
        return holder and self.leases.pop(holder)[1]


class Places:
    """A sink that keeps each record's place in the log."""

    def __init__(self, *, needs_order=True, seconds=0):
        self.needs_order, self._seconds = needs_order, seconds
        self.places, self.first_at, self.transformed = [], None, 0

    def transform(self, blocks):
        places = [int(record.content) for block in blocks for record in block.records]
        self.transformed += len(places)
        return places

    async def compute(self, function, *arguments):
        return function(*arguments)

    async def put(self, places):
        self.first_at = self.first_at or asyncio.get_running_loop().time()
        self.places += places
        await asyncio.sleep(self._seconds)
        return True

    def mark(self, gap):
        pass
