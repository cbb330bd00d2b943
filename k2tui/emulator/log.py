"""One stream's records, kept in their wire form so that a consume costs one slice."""

import sys
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, starmap
from operator import mod
from typing import Literal, Protocol

from msgspec import Struct, field, json

Entry = tuple[int, bytes, dict[str, str]]  # timestamp_ms, content, headers
Input = Literal["http", "binding"]
Bucket = tuple[int, Input]  # the start of five minutes, and how the records came

_BUCKET_MS = 300_000
_SEGMENT_RECORDS = 10_000  # memory comes back a segment at a time
_FIRST_STEP = 16  # records in the first slice of a read; few, since each may be a megabyte
_OBJECT_BYTES = 64  # what Python spends on a record beyond its bytes
_SCATTER = 2_654_435_761  # a large prime, which turns a row's number into a repeatable jitter


class _Wire(Struct, omit_defaults=True, gc=False):
    timestamp_ms: int
    content: bytes
    headers: dict[str, str] = field(default_factory=dict)


def encode(entries: Iterable[Entry]) -> list[bytes]:
    # Encoded one by one, each record would keep a buffer that is larger than it needs.
    return json.Encoder().encode_lines(starmap(_Wire, entries)).split(b"\n")[:-1]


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
    """Repeats samples with evenly spaced timestamps. Only the samples are held, whatever the length.

    Numbers are written at a fixed width, so the size of any run is known without making it.
    """

    def __init__(
        self, count: int, samples: Sequence[Entry], span_ms: range, *, disorder_ms: int, numbered: bool
    ) -> None:
        self._count = count
        self._span_ms = span_ms
        self._disorder_ms = disorder_ms
        self._numbered = numbered
        if numbered:
            samples = [(0, content, {**headers, "seq": "#"}) for _, content, headers in samples]
        # Each record's JSON after its timestamp, as a template for `%`.
        rests = [record.partition(b",")[2].replace(b"%", b"%%") for record in encode(samples)]
        if numbered:
            rests = [rest.replace(b'"seq":"#"', b'"seq":"%010d"') for rest in rests]
        self._templates = [b'{"timestamp_ms":%13d,' + rest for rest in rests]
        self._offsets = [0, *accumulate(len(record) + 1 for record in self._format(range(len(samples))))]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, span: slice) -> list[bytes]:
        return self._format(range(self._count)[span])

    def offset(self, row: int) -> int:
        """Returns the bytes of JSON before `row`, with a comma after each record."""
        rounds, rest = divmod(row, len(self._templates))
        return rounds * self._offsets[-1] + self._offsets[rest]

    def _timestamps(self, rows: range) -> list[int]:
        since = self._span_ms.start
        length = self._span_ms.stop - since
        count = max(self._count, 1)
        spread = self._disorder_ms + 1
        return [since + row * length // count - row * _SCATTER % spread for row in rows]

    def _format(self, rows: range) -> list[bytes]:
        templates = self._templates
        stamps = self._timestamps(rows)
        chosen = [templates[row % len(templates)] for row in rows]
        values = zip(stamps, rows, strict=True) if self._numbered else stamps
        return list(map(mod, chosen, values))  # `template % values` for each, without a loop in Python


class Run:
    """Consecutive records for one reply. Repeated ones are made only as they are sent."""

    def __init__(self) -> None:
        self.count = 0
        self.size = 0  # in bytes of JSON, with a comma after each record
        self._parts: list[tuple[Segment, int, int]] = []

    def add(self, segment: Segment, start: int, stop: int, most_bytes: int) -> bool:
        """Adds those rows while the run stays within `most_bytes`. Returns whether all of them fitted."""
        offset: Callable[[int], int]
        if isinstance(segment, Repeated):
            offset = segment.offset
        else:
            segment = segment[start:stop]
            stop -= start
            start = 0
            offset = [0, *accumulate(len(record) + 1 for record in segment)].__getitem__
        limit = offset(start) + most_bytes - self.size
        end = bisect_right(range(stop + 1), limit, lo=start, key=offset) - 1
        fewest = 0 if self.count else 1  # a record that is larger than a reply is still sent, alone
        end = max(end, start + fewest)
        self._parts.append((segment, start, end))
        self.count += end - start
        self.size += offset(end) - offset(start)
        return end == stop

    def pieces(self) -> Iterator[list[bytes]]:
        """Yields the records in growing lists, so that a client that hangs up early costs little."""
        step = 64
        for segment, start, stop in self._parts:
            while start < stop:
                yield segment[start : min(start + step, stop)]
                start += step
                step = min(2 * step, 2048)


def bytes_by_bucket(entries: Iterable[Entry], source: Input) -> Counter[Bucket]:
    sizes = Counter[Bucket]()
    for timestamp_ms, content, _ in entries:
        sizes[max(timestamp_ms - timestamp_ms % _BUCKET_MS, 0), source] += len(content)
    return sizes


class Log:
    """A log in memory. Positions count from the first record ever stored; those before `first` are gone."""

    def __init__(self) -> None:
        self.first = 0
        self.end = 0
        self.size = 0  # the bytes that it takes to hold the records
        self._segments: list[Segment] = []
        self._starts: list[int] = []
        self._stored_at = array("q")  # each time at which the log grew
        self._stored_end = array("q")  # its length after each of those
        self._traffic = Counter[Bucket]()
        self._spread_traffic: list[tuple[range, int]] = []

    def add(self, segment: Segment, now_ms: int) -> None:
        self.size += _memory(segment)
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
        """Returns how long the log was at that moment."""
        growths = bisect_right(self._stored_at, moment_ms)
        if not growths:
            return 0
        return self._stored_end[growths - 1]

    def expire(self, position: int) -> None:
        """Drops the records before `position`."""
        self.first = max(self.first, min(position, self.end))
        while self._segments and self._starts[0] + len(self._segments[0]) <= self.first:
            del self._starts[0]
            self.size -= _memory(self._segments.pop(0))

    def count_traffic(self, sizes: Counter[Bucket]) -> None:
        self._traffic.update(sizes)

    def spread_traffic(self, span_ms: range, size: int) -> None:
        """Counts the bytes of records that may never be made, evenly over a span of time."""
        self._spread_traffic.append((span_ms or range(span_ms.start, span_ms.start + 1), size))

    def traffic(self, span_ms: range) -> Counter[Bucket]:
        """Returns the bytes of content in each five minutes that the span touches, by input."""
        starts = range(span_ms.start - span_ms.start % _BUCKET_MS, span_ms.stop, _BUCKET_MS)
        sums = self._counted_traffic(starts)
        for span, size in self._spread_traffic:
            first = max(span.start - span.start % _BUCKET_MS, starts.start)
            for start in range(first, min(span.stop, starts.stop), _BUCKET_MS):
                overlap = min(start + _BUCKET_MS, span.stop) - max(start, span.start)
                sums[start, "http"] += size * overlap // len(span)
        return sums

    def read(self, start: int, stop: int, most_bytes: int = sys.maxsize) -> Run:
        """Returns as many records from `start` as fit, and at least one."""
        run = Run()
        for segment, first, end in self._slices(max(start, self.first), stop):
            if not run.add(segment, first, end, most_bytes):
                break
        return run

    def entries(self, start: int, stop: int) -> list[Entry]:
        records = map(json.Decoder(_Wire).decode, chain.from_iterable(self.read(start, stop).pieces()))
        return [(record.timestamp_ms, record.content, record.headers) for record in records]

    def _counted_traffic(self, starts: range) -> Counter[Bucket]:
        return Counter({bucket: size for bucket, size in self._traffic.items() if bucket[0] in starts})

    def _slices(self, start: int, stop: int) -> Iterator[tuple[Segment, int, int]]:
        """Yields the segments that hold those positions, each with the rows that are wanted of it."""
        step = _FIRST_STEP
        while start < stop:
            index = bisect_right(self._starts, start) - 1
            base = self._starts[index]
            segment = self._segments[index]
            end = min(start + step, stop, base + len(segment))
            yield segment, start - base, end - base
            start = end
            step *= 2


def _memory(segment: Segment) -> int:
    if not isinstance(segment, list):
        return 0  # its records are made when they are read
    return sum(map(len, segment)) + _OBJECT_BYTES * len(segment)
