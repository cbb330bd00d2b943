"""One stream's records, kept in their wire form so that a consume costs one slice."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, starmap
from typing import Protocol

from msgspec import Struct, field, json

Entry = tuple[int, bytes, dict[str, str]]  # timestamp_ms, content, headers

_SEGMENT_RECORDS = 10_000  # memory comes back a segment at a time
_FIRST_STEP = 16  # records sized up before more are asked for: they may be a megabyte each


class _Wire(Struct, omit_defaults=True, gc=False):
    timestamp_ms: int
    content: bytes
    headers: dict[str, str] = field(default_factory=dict)


def encode(entries: Iterable[Entry]) -> list[bytes]:
    return list(map(json.Encoder().encode, starmap(_Wire, entries)))


class Segment(Protocol):
    """A run of records as JSON objects. A plain list is one."""

    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> list[bytes]: ...


class Deferred:
    """Records that are made again whenever they are read, so that a long history costs nothing to hold."""

    def __init__(self, count: int, make: Callable[[], Iterable[Entry]]) -> None:
        self.count = count
        self.make = make

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, span: slice) -> list[bytes]:
        return _made(self)[span]


@lru_cache(maxsize=64)  # enough for several readers, each a few batches deep
def _made(segment: Deferred) -> list[bytes]:
    records = encode(segment.make())
    if len(records) != segment.count:
        raise ValueError(f"{segment.count} records were promised and {len(records)} were made")
    return records


class Repeated:
    """Samples over and over under evenly spaced timestamps: any length in the memory of the samples."""

    def __init__(self, count: int, samples: Sequence[Entry], since_ms: int, until_ms: int) -> None:
        self._count = count
        self._since_ms = since_ms
        self._span_ms = until_ms - since_ms
        self._after_timestamp = [record.partition(b",")[2] for record in encode(samples)]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, span: slice) -> list[bytes]:
        rests, samples = self._after_timestamp, len(self._after_timestamp)
        since, length, count = self._since_ms, self._span_ms, self._count
        return [
            b'{"timestamp_ms":%d,%b' % (since + row * length // count, rests[row % samples])
            for row in range(count)[span]
        ]


class Log:
    """Positions count from the first record ever stored; those before `first` have expired."""

    def __init__(self) -> None:
        self.first = 0
        self.end = 0
        self.size = 0  # the bytes held in plain segments
        self._segments: list[Segment] = []
        self._starts: list[int] = []
        self._stored_at = array("q")  # when the log grew, and
        self._stored_end = array("q")  # to what length

    def add(self, segment: Segment, now_ms: int) -> None:
        if isinstance(segment, list):
            self.size += sum(map(len, segment))
        last = self._segments[-1] if self._segments else None
        if isinstance(last, list) and isinstance(segment, list) and len(last) < _SEGMENT_RECORDS:
            last += segment
        else:
            self._segments.append(segment)
            self._starts.append(self.end)
        self.end += len(segment)
        if self._stored_at and self._stored_at[-1] >= now_ms:
            self._stored_end[-1] = self.end
        else:
            self._stored_at.append(now_ms)
            self._stored_end.append(self.end)

    def end_at(self, moment_ms: int) -> int:
        """How long the log was at that moment."""
        growths = bisect_right(self._stored_at, moment_ms)
        return self._stored_end[growths - 1] if growths else 0

    def expire(self, position: int) -> None:
        """Drops the records before `position`."""
        self.first = max(self.first, min(position, self.end))
        while self._segments and self._starts[0] + len(self._segments[0]) <= self.first:
            del self._starts[0]
            if isinstance(segment := self._segments.pop(0), list):
                self.size -= sum(map(len, segment))

    def read(self, start: int, stop: int, most_bytes: int) -> list[bytes]:
        """As many records from `start` as fit, and at least one."""
        records: list[bytes] = []
        for run in self._runs(start, stop):
            size = sum(map(len, run)) + len(run)
            if size > most_bytes:
                fitting = bisect_right(list(accumulate(len(record) + 1 for record in run)), most_bytes)
                return records + run[:fitting] or run[:1]
            records += run
            most_bytes -= size
        return records

    def entries(self, start: int) -> list[Entry]:
        decode = json.Decoder(_Wire).decode
        records = (decode(record) for run in self._runs(start, self.end) for record in run)
        return [(record.timestamp_ms, record.content, record.headers) for record in records]

    def _runs(self, start: int, stop: int) -> Iterator[list[bytes]]:
        start, step = max(start, self.first), _FIRST_STEP
        while start < stop:
            index = bisect_right(self._starts, start) - 1
            base = self._starts[index]
            run = self._segments[index][start - base : min(start + step, stop) - base]
            yield run
            start, step = start + len(run), step * 2
