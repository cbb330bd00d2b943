"""What a read delivers to, and the writer that gives it each record once."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from k2tui.capture.block import Block
from k2tui.model import Gap, Window
from k2tui.reading.batch import DecodedBatch, decode_batch
from k2tui.reading.bookmark import Bookmark
from k2tui.reading.meter import Meter

T = TypeVar("T")

_SMALL_REPLY_BYTES = 20_000  # decoding this little takes less time than sending it to another process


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


class SinkWriter:
    """Gives a read's records to its sink once each, over however many subscriptions the read takes."""

    def __init__(self, window: Window, sink: Sink[Any], meter: Meter) -> None:
        self.bookmark = Bookmark()
        self.unbroken_records = 0  # how many of the last delivered are a run of the log, with none left out
        self._window = window
        self._sink = sink
        self._meter = meter

    async def decode(self, body: bytearray, drop: int = 0) -> DecodedBatch[Any]:
        """Decodes a reply for the sink, without the first `drop` of its records that are in the window."""
        arguments = body, self._window, self._sink.transform, drop
        batch: DecodedBatch[Any]
        if len(body) < _SMALL_REPLY_BYTES:
            batch = decode_batch(*arguments)
        else:
            batch = await self._sink.compute(decode_batch, *arguments)
        if self.bookmark.is_catching_up and batch.wanted_stamps:
            batch.body = body  # `put` may have to decode it again, without the repeats
        return batch

    async def put(self, batch: DecodedBatch[Any], *, is_ordered_by_time: bool) -> bool:
        """Delivers the records that were not delivered before. Returns whether the sink wants more."""
        body = batch.body
        batch.body = None
        if body and (repeats := self._count_repeats(batch)):
            batch.payload = None
            if repeats == len(batch.wanted_stamps):
                return True
            batch = await self.decode(body, repeats)
        if self.bookmark.may_repeat(batch.wanted_stamps):
            reason = "a batch was stamped late, so records are out of order and may be repeated"
            self.mark(Gap(reason, min(batch.wanted_stamps), self.bookmark.newest_ms))

        payload = batch.payload
        batch.payload = None  # it is large, and the batch's lease lives on until its ack
        wants_more = await self._sink.put(payload)

        if batch.wanted_at_end < batch.count:
            self.unbroken_records = 0
        self.unbroken_records += batch.wanted_at_end
        self.bookmark.advance(batch.wanted_stamps, is_ordered_by_time=is_ordered_by_time)
        self._meter.deliver(len(batch.wanted_stamps), self.bookmark.newest_ms)
        return wants_more

    def mark(self, gap: Gap) -> None:
        self._meter.gaps += (gap,)
        self.unbroken_records = 0
        self._sink.mark(gap)

    def end_replay(self) -> None:
        """Marks a gap if the log has ended before the bookmark was found again."""
        self.bookmark.stop_catching_up()
        self._mark_gap_if_bookmark_lost(None)

    def _count_repeats(self, batch: DecodedBatch[Any]) -> int:
        stamps = batch.wanted_stamps
        repeats = self.bookmark.count_repeats(stamps)
        first_new_ms = stamps[min(repeats, len(stamps) - 1)]
        self._mark_gap_if_bookmark_lost(first_new_ms)
        return repeats

    def _mark_gap_if_bookmark_lost(self, before_ms: int | None) -> None:
        if self.bookmark.was_lost:
            self.bookmark.was_lost = False
            reason = "records had expired, or were out of order, when the read started again"
            self.mark(Gap(reason, self.bookmark.newest_ms, before_ms))
