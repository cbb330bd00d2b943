"""A subscription's position in a log, and the batches that workers have leased from it."""

import sys
from dataclasses import dataclass, field
from heapq import heappop, heappush

from k2tui.emulator.replies import rfc3339


@dataclass(slots=True)
class Lease:
    batch_id: str
    start: int
    stop: int
    until_ms: int = 0


@dataclass(eq=False)
class Subscription:
    id: str
    name: str
    start_at: str
    created_ms: int
    cursor: int  # the first record that has never been leased
    leases: dict[str, Lease] = field(default_factory=dict)  # by worker id
    returned: list[tuple[int, int]] = field(default_factory=list)  # a heap of runs to deliver again
    repeats: set[int] = field(default_factory=set)  # the starts of those runs that were once a batch
    reserved: dict[str, tuple[int, int]] = field(default_factory=dict)  # runs being read, by worker id

    @property
    def committed(self) -> int:
        """The position of the first record that has not been acked."""
        leased = [lease.start for lease in list(self.leases.values())]
        return min([self.cursor, *leased, *(start for start, _ in self.unleased_runs())])

    def unleased_runs(self) -> list[tuple[int, int]]:
        """Returns the runs before the cursor that are neither acked nor leased, in log order."""
        return sorted(
            (start, stop) for start, stop in [*self.returned, *self.reserved.values()] if start < stop
        )

    def skip_to(self, position: int) -> None:
        """Gives up the records before `position`. As on K2, nobody is told that they expired."""
        self.cursor = max(self.cursor, position)
        while self.returned and self.returned[0][0] < position:
            start, stop = heappop(self.returned)
            if stop > position:
                heappush(self.returned, (position, stop))
                if start in self.repeats:
                    self.repeats.add(position)
            self.repeats.discard(start)

    def next_run(self) -> tuple[int, int]:
        """Returns where the next batch starts, and how far it may go."""
        if self.returned:
            return self.returned[0]
        return self.cursor, sys.maxsize

    def reserve(self, worker_id: str, count: int) -> None:
        """Sets the first `count` records of the next run aside for a worker's read."""
        if self.returned:
            start, stop = heappop(self.returned)
            self.repeats.discard(start)
            if start + count < stop:
                heappush(self.returned, (start + count, stop))
        else:
            start = self.cursor
            self.cursor += count
        self.reserved[worker_id] = (start, start + count)

    def grant(self, worker_id: str, batch_id: str, count: int) -> Lease:
        """Leases the first `count` of the records that the worker has reserved."""
        start, stop = self.reserved[worker_id]
        self.reserved[worker_id] = (start + count, stop)
        self.leases[worker_id] = Lease(batch_id, start, start + count)
        return self.leases[worker_id]

    def give_back(self, worker_id: str) -> None:
        """Returns what the worker reserved and was not granted. Other batches may have passed it by now."""
        start, stop = self.reserved.pop(worker_id, (0, 0))
        if start < stop == self.cursor:
            self.cursor = start
        elif start < stop:
            heappush(self.returned, (start, stop))

    def holder(self, batch_id: str) -> str | None:
        """Returns the id of the worker that holds a batch."""
        return next((worker for worker, lease in self.leases.items() if lease.batch_id == batch_id), None)

    def ack(self, worker_id: str) -> None:
        del self.leases[worker_id]

    def nack(self, worker_id: str) -> None:
        lease = self.leases.pop(worker_id)
        heappush(self.returned, (lease.start, lease.stop))
        self.repeats.add(lease.start)

    def expire_leases(self, now_ms: int) -> None:
        for worker_id in [worker for worker, lease in self.leases.items() if lease.until_ms <= now_ms]:
            self.nack(worker_id)

    def view(self) -> dict[str, object]:
        created = rfc3339(self.created_ms)
        named = {"id": self.id, "name": self.name, "start_at": {"type": self.start_at}}
        return {**named, "created_at": created, "modified_at": created}
