"""Turns the body of a reply into what the reader must know of it, and what its sink wants from it."""

from collections.abc import Callable, Iterable
from itertools import accumulate, groupby, takewhile
from operator import sub
from typing import Any, Generic, Protocol, TypeVar

from msgspec import DecodeError, Struct

from k2tui.api.wire import bad_reply, decode_sent_batch
from k2tui.capture.block import BLOCK_BYTES, BLOCK_RECORDS, Block, SentBlock
from k2tui.model import Gap, Window

T = TypeVar("T")

Shape = Callable[[Iterable[Block]], T]


class Sink(Protocol[T]):
    """Where a read goes. Batches are shaped as they arrive, in any order, and then put in log order."""

    @property
    def transform(self) -> Shape[T]: ...

    @property
    def needs_order(self) -> bool:
        """False lets batches be put as they arrive, which is quicker. Each record still comes once."""

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        """Makes a slow call, here or in another process."""

    async def put(self, shaped: T) -> bool:
        """Returns whether it wants more. The read waits meanwhile, and holds no lease that could expire."""

    def mark(self, gap: Gap) -> None: ...


class Sifted(Struct, Generic[T]):
    batch_id: str | None = None
    leased_until_ms: int | None = None
    count: int = 0
    oldest_ms: int = 0
    newest_ms: int = 0
    disorder_ms: int = 0  # the most by which a record is older than one before it
    wanted: list[int] = []  # the timestamps of the records in the window, which are those in `shaped`
    unbroken: int = 0  # how many of the last records are all wanted
    shaped: T | None = None

    def take_shaped(self) -> T | None:
        """Lets go of it, since it is large and the rest is kept for longer."""
        shaped, self.shaped = self.shaped, None
        return shaped


def sift(body: bytes | bytearray, window: Window, shape: Shape[T], drop: int = 0) -> Sifted[T]:
    """`drop` leaves out so many of the first records in the window."""
    batch = decode_sent_batch(body)
    records = batch.records
    if not records:
        return Sifted(batch.id)
    stamps = [record.timestamp_ms for record in records]
    runs = [stamp for stamp, _ in groupby(stamps)]  # one produce call shares a timestamp
    oldest, newest = min(runs), max(runs)
    disorder = 0 if runs == sorted(runs) else max(map(sub, accumulate(runs, max), runs))
    count = unbroken = len(records)
    if drop or oldest not in window or newest not in window:
        inside = {stamp for stamp in runs if stamp in window}
        records = [record for record in records if record.timestamp_ms in inside][drop:]
        unbroken = min(sum(1 for _ in takewhile(inside.__contains__, reversed(stamps))), len(records))
        stamps = [record.timestamp_ms for record in records]
    # A block at a time, so that what is made from each is freed while it is still in the processor's cache.
    step = min(max(2 * BLOCK_BYTES * count // len(body), 1), BLOCK_RECORDS)
    blocks = (SentBlock(records[at : at + step]) for at in range(0, len(records), step))
    try:
        shaped = shape(blocks) if records else None
    except (DecodeError, UnicodeDecodeError):
        raise bad_reply("a record's headers are not an object of strings") from None
    return Sifted(batch.id, batch.leased_until_ms, count, oldest, newest, disorder, stamps, unbroken, shaped)
