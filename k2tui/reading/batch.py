"""Decodes a reply into the facts that the reader needs, and the payload that its sink wants."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby, takewhile
from operator import sub
from typing import Generic, TypeVar

from msgspec import DecodeError, Struct

from k2tui.api.wire import bad_reply, decode_sent_batch
from k2tui.capture.block import BLOCK_BYTES, BLOCK_RECORDS, Block, SentBlock
from k2tui.model import SentRecord, Window

T = TypeVar("T")

# A long batch is priced by a sample, since measuring every record takes 8% of the time to decode it.
_SAMPLED_FROM_RECORDS = 2000
_SAMPLE_STEP = 7


class DecodedBatch(Struct, Generic[T]):
    id: str | None = None  # None if the reply was empty
    leased_until_ms: int | None = None
    size: int = 0  # of the reply, in bytes
    billed_bytes: int = 0
    count: int = 0
    first_ms: int = 0
    oldest_ms: int = 0
    newest_ms: int = 0
    disorder_ms: int = 0  # the most by which a record is older than one before it
    longest_step_ms: int = 0  # the most by which a record is newer than the one just before it
    wanted_stamps: list[int] = []  # of the records in the window, which are those in `payload`
    wanted_at_end: int = 0  # how many of the last records are all wanted
    payload: T | None = None  # what the sink's transform made of the wanted records
    body: bytearray | None = None  # the reply, kept after a restart to decode it again without the repeats


def decode_batch(
    body: bytes | bytearray, window: Window, transform: Callable[[Iterable[Block]], T], drop: int = 0
) -> DecodedBatch[T]:
    """Decodes a reply, and transforms its records that are in the window, except the first `drop` of them."""
    sent = decode_sent_batch(body)
    records = sent.records
    if not records:
        return DecodedBatch(sent.id)
    stamps = [record.timestamp_ms for record in records]
    call_stamps = [stamp for stamp, _ in groupby(stamps)]  # the records of a produce call share a timestamp
    batch: DecodedBatch[T] = DecodedBatch(
        sent.id,
        sent.leased_until_ms,
        size=len(body),
        billed_bytes=_billed_bytes(records),
        count=len(records),
        first_ms=call_stamps[0],
        oldest_ms=min(call_stamps),
        newest_ms=max(call_stamps),
        disorder_ms=_disorder_ms(call_stamps),
        longest_step_ms=max(map(sub, call_stamps[1:], call_stamps), default=0),
        wanted_stamps=stamps,
        wanted_at_end=len(records),
    )
    if drop or batch.oldest_ms not in window or batch.newest_ms not in window:
        in_window = {stamp for stamp in call_stamps if stamp in window}
        records = [record for record in records if record.timestamp_ms in in_window][drop:]
        last_in_window = list(takewhile(in_window.__contains__, reversed(stamps)))
        batch.wanted_at_end = min(len(last_in_window), len(records))
        batch.wanted_stamps = [record.timestamp_ms for record in records]
    if records:
        # Base64 and JSON make a reply about twice as large as its records.
        block_records = 2 * BLOCK_BYTES * batch.count // len(body)
        try:
            batch.payload = transform(_blocks(records, min(max(block_records, 1), BLOCK_RECORDS)))
        except (DecodeError, UnicodeDecodeError):
            raise bad_reply("a record's headers are not an object of strings") from None
    return batch


def _billed_bytes(records: Sequence[SentRecord]) -> int:
    sample = records
    if len(records) >= _SAMPLED_FROM_RECORDS:
        sample = records[::_SAMPLE_STEP]
    sample_bytes = sum(len(record.content) + len(record.headers) for record in sample)
    return len(records) * sample_bytes // len(sample)


def _disorder_ms(stamps: list[int]) -> int:
    if stamps == sorted(stamps):
        return 0
    newest_so_far = accumulate(stamps, max)
    return max(newest - stamp for newest, stamp in zip(newest_so_far, stamps, strict=True))


def _blocks(records: list[SentRecord], block_records: int) -> Iterator[Block]:
    """Yields one block at a time, so that each is processed while it is still in the processor's cache."""
    for start in range(0, len(records), block_records):
        yield SentBlock(records[start : start + block_records])
