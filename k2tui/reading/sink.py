"""The way from the body of a reply to a read's sink: decoded, cut to the window, and given once."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, groupby, takewhile
from operator import sub
from typing import Any, Generic, Protocol, TypeVar

from msgspec import DecodeError, Struct

from k2tui.api.wire import bad_reply, decode_sent_batch
from k2tui.capture.block import BLOCK_BYTES, BLOCK_RECORDS, Block, SentBlock
from k2tui.model import Gap, Window
from k2tui.reading.plan import MARGIN_MS
from k2tui.reading.progress import Meter

T = TypeVar("T")

_WEIGHED_RECORDS = 2000  # a longer batch is priced by a sample, since weighing all takes 8% of its time
_QUICK_BYTES = 20_000  # decoding this little takes less time than sending it to another process


class Sink(Protocol[T]):
    """Where a read goes. Batches are transformed as they arrive, in any order, and then put in log order."""

    @property
    def transform(self) -> Callable[[Iterable[Block]], T]:
        """Makes what `put` takes. It may run in another process, and more than once for a batch."""

    @property
    def needs_order(self) -> bool:
        """False lets batches be put as they arrive, which is quicker. Each record still comes once."""

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        """Makes a slow call, here or in another process."""

    async def put(self, transformed: T, /) -> bool:
        """Returns whether it wants more. It may take any time: no lease expires meanwhile."""

    def mark(self, gap: Gap, /) -> None:
        """Takes a gap, at its place among the records. One with no end lasts to the end of the read."""


class DecodedBatch(Struct, Generic[T]):
    """What the reader must know of a batch, and what its sink wants from it."""

    id: str | None = None
    leased_until_ms: int | None = None
    size: int = 0  # of the reply
    billed_bytes: int = 0
    count: int = 0
    first_ms: int = 0
    oldest_ms: int = 0
    newest_ms: int = 0
    disorder_ms: int = 0  # the most by which a record is older than one before it
    step_ms: int = 0  # the most by which a record is newer than the one before it
    wanted: list[int] = []  # the timestamps of the records in the window, which are those in `payload`
    unbroken: int = 0  # how many of the last records are all wanted
    payload: T | None = None
    body: bytearray | None = None  # kept while some of it may have been delivered before


def decode_batch(
    body: bytes | bytearray, window: Window, transform: Callable[[Iterable[Block]], T], drop: int = 0
) -> DecodedBatch[T]:
    """Decodes a reply, and transforms its records that are in the window, but for the first `drop`."""
    sent = decode_sent_batch(body)
    records = sent.records
    if not records:
        return DecodedBatch(sent.id)
    stamps = [record.timestamp_ms for record in records]
    runs = [stamp for stamp, _ in groupby(stamps)]  # one produce call shares a timestamp
    sample = records[:: 1 if len(records) < _WEIGHED_RECORDS else 7]
    batch: DecodedBatch[T] = DecodedBatch(
        sent.id,
        sent.leased_until_ms,
        size=len(body),
        billed_bytes=len(records)
        * sum(len(each.content) + len(each.headers) for each in sample)
        // len(sample),
        count=len(records),
        first_ms=runs[0],
        oldest_ms=min(runs),
        newest_ms=max(runs),
        disorder_ms=0 if runs == sorted(runs) else max(map(sub, accumulate(runs, max), runs)),
        step_ms=max(map(sub, runs[1:], runs), default=0),
        wanted=stamps,
        unbroken=len(records),
    )
    if drop or batch.oldest_ms not in window or batch.newest_ms not in window:
        inside = {stamp for stamp in runs if stamp in window}
        records = [record for record in records if record.timestamp_ms in inside][drop:]
        batch.unbroken = min(sum(1 for _ in takewhile(inside.__contains__, reversed(stamps))), len(records))
        batch.wanted = [record.timestamp_ms for record in records]
    # A block at a time, so that what is made from each is freed while it is still in the processor's cache.
    step = min(max(2 * BLOCK_BYTES * batch.count // len(body), 1), BLOCK_RECORDS)
    blocks = (SentBlock(records[at : at + step]) for at in range(0, len(records), step))
    try:
        batch.payload = transform(blocks) if records else None
    except (DecodeError, UnicodeDecodeError):
        raise bad_reply("a record's headers are not an object of strings") from None
    return batch


class Bookmark:
    """Finds a read's place again on a new subscription, although K2 has no offsets.

    The place is the newest timestamp delivered, how many records had it, and how many followed the last.
    That holds only if batches were delivered in log order, and one that was stamped very late may have
    been put too early. So it also notices when a record from such a batch comes again after the place.
    """

    def __init__(self) -> None:
        self.newest_ms: int | None = None
        self.was_lost = False  # the records that it counts on did not come again, so the place is a guess
        self._with_newest = self._after = 0
        self._to_drop = 0, 0
        self._ordered_by_time: deque[Sequence[int]] = deque()  # such batches, within the margin of the place
        self._not_seen_again = Counter[int]()  # their timestamps, less those that have come since the rewind

    @property
    def is_catching_up(self) -> bool:
        return self._to_drop != (0, 0)

    def advance(self, stamps: Sequence[int], *, is_ordered_by_time: bool = False) -> None:
        newest = max(stamps)
        if self.newest_ms is None or newest > self.newest_ms:
            self.newest_ms, self._with_newest = newest, 0
        if newest == self.newest_ms:
            self._with_newest += stamps.count(newest)
            self._after = stamps[::-1].index(newest)
        else:
            self._after += len(stamps)
        if is_ordered_by_time:
            self._ordered_by_time.append(stamps)
        while self._ordered_by_time and self._ordered_by_time[0][-1] < self.newest_ms - 2 * MARGIN_MS:
            self._ordered_by_time.popleft()

    def rewind(self) -> None:
        """Takes note that records will come again, from before the first with the newest timestamp."""
        self._to_drop = self._with_newest, self._after
        since_ms = (self.newest_ms or 0) - MARGIN_MS  # older ones may be skipped
        recent = (stamp for stamps in self._ordered_by_time for stamp in stamps if stamp >= since_ms)
        self._not_seen_again = Counter(recent)

    def give_up(self) -> None:
        self.was_lost |= self.is_catching_up
        self._to_drop = 0, 0

    def already_delivered(self, stamps: Sequence[int]) -> int:
        """Returns how many of the records that come next were delivered before the rewind."""
        for count, stamp in enumerate(stamps):
            with_newest, after = self._to_drop
            if self.newest_ms is None or stamp > self.newest_ms or not self.is_catching_up:
                self.give_up()
                return count
            self._not_seen_again[stamp] -= 1
            if self._not_seen_again[stamp] <= 0:
                del self._not_seen_again[stamp]
            self._to_drop = (
                (with_newest - (stamp == self.newest_ms), after) if with_newest else (0, after - 1)
            )
        return len(stamps)

    def may_repeat(self, stamps: Sequence[int]) -> bool:
        """Says, once, whether records that lie after the place seem to have been delivered before."""
        is_repeat = bool(self._not_seen_again) and not self._not_seen_again.keys().isdisjoint(stamps)
        if is_repeat:
            self._not_seen_again.clear()
        return is_repeat


class SinkWriter:
    """Gives a read's records to its sink once each, over however many subscriptions the read takes."""

    def __init__(self, window: Window, sink: Sink[Any], meter: Meter) -> None:
        self.bookmark = Bookmark()
        self.unbroken = 0  # how many of the last records delivered have no others between or after them
        self._window = window
        self._sink = sink
        self._meter = meter

    async def decode(self, body: bytearray, drop: int = 0) -> DecodedBatch[Any]:
        arguments = body, self._window, self._sink.transform, drop
        batch: DecodedBatch[Any]
        if len(body) < _QUICK_BYTES:
            batch = decode_batch(*arguments)
        else:
            batch = await self._sink.compute(decode_batch, *arguments)
        if self.bookmark.is_catching_up and batch.wanted:
            batch.body = body
        return batch

    async def put(self, batch: DecodedBatch[Any], *, is_ordered_by_time: bool) -> bool:
        """Returns whether the sink wants more."""
        body, batch.body = batch.body, None
        if body and (drop := self._repeats_in(batch)):
            batch.payload = None
            if drop == len(batch.wanted):
                return True
            batch = await self.decode(body, drop)
        if self.bookmark.may_repeat(batch.wanted):
            reason = "a batch was stamped late, so records are out of order and may be repeated"
            self.mark(Gap(reason, min(batch.wanted), self.bookmark.newest_ms))
        payload, batch.payload = batch.payload, None  # it is large, and the rest is kept for longer
        wants_more = await self._sink.put(payload)
        self.unbroken = batch.unbroken + (self.unbroken if batch.unbroken == batch.count else 0)
        self.bookmark.advance(batch.wanted, is_ordered_by_time=is_ordered_by_time)
        self._meter.deliver(len(batch.wanted), self.bookmark.newest_ms)
        return wants_more

    def mark(self, gap: Gap) -> None:
        self._meter.gaps += (gap,)
        self.unbroken = 0
        self._sink.mark(gap)

    def end_replay(self) -> None:
        self.bookmark.give_up()
        self._mark_if_lost(None)

    def _repeats_in(self, batch: DecodedBatch[Any]) -> int:
        repeats = self.bookmark.already_delivered(batch.wanted)
        self._mark_if_lost(batch.wanted[min(repeats, len(batch.wanted) - 1)])
        return repeats

    def _mark_if_lost(self, before_ms: int | None) -> None:
        if self.bookmark.was_lost:
            self.bookmark.was_lost = False
            reason = "records had expired, or were out of order, when the read started again"
            self.mark(Gap(reason, self.bookmark.newest_ms, before_ms))
