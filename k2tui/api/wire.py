"""The shapes of K2's replies, and how to read them whole or from their first bytes."""

import re
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from k2tui.errors import BadReply, Unreachable
from k2tui.model import Record, SentRecord

T = TypeVar("T")
AnyBatch = TypeVar("AnyBatch", "Batch", "SentBatch")

HEAD_BYTES = 16_384

_BAD_REPLY_ADVICE = "Check the endpoint, and any proxy on the way. If both are right, please report this."
_FIRST_RECORD = re.compile(rb'"records"\s*:\s*\[\s*\{')
_TIMESTAMP = re.compile(rb'"timestamp_ms"\s*:\s*-?[0-9]+(?=\s*[,}])')

BatchId = Annotated[str, Meta(min_length=1, max_length=1024)]


class Paging(Struct, frozen=True):
    total_count: int | None = None


class Envelope(Struct, Generic[T], frozen=True):
    result: T
    result_info: Paging | None = None


class _Done(Struct):
    success: bool

    def __post_init__(self) -> None:
        if not self.success:
            raise ValueError("it reports a failure, but no K2 error")


class Batch(Struct, frozen=True):
    """Records leased to one worker. `id` is None when there was nothing to read."""

    id: BatchId | None = msgspec.field(name="batch_id")
    records: list[Record]
    leased_until_ms: int | None = None


class SentBatch(Struct, frozen=True):
    id: BatchId | None = msgspec.field(name="batch_id")
    records: list[SentRecord]
    leased_until_ms: int | None = None


class Head(Struct, frozen=True):
    """What the first bytes of a reply that holds records say. JSON's key order decides how much that is."""

    batch_id: str | None = None
    leased_until_ms: int | None = None
    first_ms: int | None = None
    fingerprint: int = 0  # the same for two batches that open with the same bytes


class _Stamp(Struct):
    timestamp_ms: int | None = None


class _Opening(Struct):
    records: tuple[_Stamp]
    batch_id: BatchId | None = None
    leased_until_ms: int | None = None


DONE = msgspec.json.Decoder(_Done)
_BATCH = msgspec.json.Decoder(Envelope[Batch])
_SENT_BATCH = msgspec.json.Decoder(Envelope[SentBatch])
_OPENING = msgspec.json.Decoder(Envelope[_Opening])


def bad_reply(cause: str) -> BadReply:
    return BadReply(f"The reply is not what K2 documents: {cause}.", _BAD_REPLY_ADVICE)


def cut_short() -> Unreachable:
    return Unreachable("The reply was cut short.", "Check the network, and try again.")


def decode(body: bytes | bytearray, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        return decoder.decode(body)
    except RecursionError:
        raise bad_reply("its JSON is nested too deeply") from None
    except (ValueError, msgspec.DecodeError) as error:
        opening = body[:64].lstrip()[:1]
        if opening == b"{" and "truncated" in str(error):
            raise cut_short() from None
        named: dict[Any, str] = {b"<": "it is an HTML page", b"": "it is empty"}
        raise bad_reply(named.get(bytes(opening), str(error))) from None


def decode_batch(body: bytes | bytearray) -> Batch:
    return _identified(decode(body, _BATCH).result)


def decode_sent_batch(body: bytes | bytearray) -> SentBatch:
    return _identified(decode(body, _SENT_BATCH).result)


def _identified(batch: AnyBatch) -> AnyBatch:
    if batch.records and batch.id is None:
        raise bad_reply("it has records but no batch id")
    return batch


def read_head(start: bytes | bytearray) -> Head | None:
    """None unless `start` shows that a batch was granted."""
    opened = _FIRST_RECORD.search(start, 0, HEAD_BYTES)
    if not opened:
        return None
    stamp = _TIMESTAMP.search(start, opened.end(), HEAD_BYTES)
    if stamp and (opening := _opening(start[: stamp.end()])):
        fingerprint = hash(bytes(start[opened.end() : opened.end() + 512]))
        return Head(opening.batch_id, opening.leased_until_ms, opening.records[0].timestamp_ms, fingerprint)
    return Head() if _opening(start[: opened.end()]) else None


def _opening(start: bytes | bytearray) -> _Opening | None:
    """Closing the brackets leaves it to a real parser to say whether `start` ends in the first record."""
    try:
        return _OPENING.decode(start + b"}]}}").result
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
