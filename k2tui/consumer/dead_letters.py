"""What becomes of records that keep failing, and how they are made to fit in another stream."""

from collections.abc import Awaitable, Callable
from traceback import format_exception_only

from msgspec import Struct

from k2tui.api import Outgoing, RequestPacker, StreamClient, has_room
from k2tui.consumer.checks import check_count, check_function
from k2tui.model import DEAD_LETTER_PREFIX, ID_HEADER, Record

_DROPPED = f"{DEAD_LETTER_PREFIX}dropped-headers"
_ERROR_BYTES = (1024, 80)  # the error is cut shorter before any of the record's own headers is dropped


class Letter(Struct, frozen=True):
    """A record that failed on its own, in the delivery numbered `attempts`."""

    record: Record
    error: BaseException
    attempts: int


DeadLetterSink = Callable[[list[Letter]], Awaitable[object]]


class DeadLetter(Struct, frozen=True):
    """A batch that has failed `after_attempts` times is tried record by record. `sink` gets what fails."""

    sink: DeadLetterSink
    after_attempts: int = 5

    def __post_init__(self) -> None:
        check_function("sink", self.sink, "letters")
        check_count("after_attempts", self.after_attempts)


class StreamSink(Struct, frozen=True):
    client: StreamClient

    async def __call__(self, letters: list[Letter]) -> None:
        # Not through `produce`, whose estimate of a record's size may refuse one that K2 has accepted.
        for request in RequestPacker().pack(map(_fitted, letters)):
            await self.client.send(request)


def to_stream(client: StreamClient) -> DeadLetterSink:
    """Returns a sink that writes each record to another stream, with k2kit's headers for the cause."""
    return StreamSink(client)


def _fitted(letter: Letter) -> Outgoing:
    """Returns the record with headers that describe its failure, cut down to fit K2's limits."""
    content, own = letter.record.content, letter.record.headers
    for error_bytes in _ERROR_BYTES:
        notes = {
            f"{DEAD_LETTER_PREFIX}error": _describe(letter.error, error_bytes),
            f"{DEAD_LETTER_PREFIX}attempts": str(letter.attempts),
            f"{DEAD_LETTER_PREFIX}source-timestamp-ms": str(letter.record.timestamp_ms),
        }
        whole = Outgoing(content, own | notes)
        if has_room(whole):
            return whole
    return _with_fewer_headers(content, own, notes)


def _with_fewer_headers(content: bytes, own: dict[str, str], notes: dict[str, str]) -> Outgoing:
    """Keeps the headers that fit: first the id, then the `notes`, and then the record's other ones."""
    kept = {_DROPPED: str(len(own))}  # reserves room for the largest possible count
    if not has_room(Outgoing(content, kept)):
        return Outgoing(content, own)  # K2 has accepted the record in this form before
    identity = {ID_HEADER: own[ID_HEADER]} if ID_HEADER in own else {}
    rest = {name: value for name, value in own.items() if name not in notes and name != _DROPPED}
    for name, value in (identity | notes | rest).items():
        if has_room(Outgoing(content, kept | {name: value})):
            kept[name] = value
    del kept[_DROPPED]
    dropped = len(rest.keys() - kept.keys())
    if dropped:
        kept[_DROPPED] = str(dropped)
    return Outgoing(content, kept)


def _describe(error: BaseException, most_bytes: int) -> str:
    while isinstance(error, BaseExceptionGroup):  # a group's own message names no cause
        error = error.exceptions[0]
    text = "".join(format_exception_only(error)).strip()
    return text.encode(errors="backslashreplace")[:most_bytes].decode(errors="ignore")
