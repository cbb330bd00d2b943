"""Records to send: K2's limits on them, their ids, and how they are packed into requests."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import msgspec
from msgspec import Struct, field

from k2tui.errors import RecordRefused
from k2tui.model import ID_HEADER, Record

MAX_RECORD_BYTES = 1_000_000
MAX_HEADERS = 32
MAX_HEADER_NAME_BYTES = 256
MAX_HEADER_VALUE_BYTES = 8192
MAX_HEADERS_BYTES = 65_536
MAX_REQUEST_BYTES = 4_950_000  # K2's 5,000,000, less the 1% that it asks to be left spare
MAX_REQUEST_RECORDS = 50_000

_ID_BYTES = 16
_WIDEST_CHARACTER = 4  # bytes of UTF-8
_RECORD_OVERHEAD = 14
_HEADER_OVERHEAD = 3
_OVERHEAD_MARGIN = 3  # for each header: K2's framing is known only from a few measurements
_CHECKED_TOGETHER = 1000  # so that one record near a limit slows only its neighbours
_BYTES = (bytes, bytearray, memoryview)
_OPENING, _CLOSING = b'{"records":[', b"]}"
_ENCODER = msgspec.json.Encoder(enc_hook=str.__str__)  # a header may be of a subclass, such as NumPy's string


class Outgoing(Struct, frozen=True, gc=False, omit_defaults=True):
    """A record to send."""

    content: bytes
    headers: dict[str, str] = field(default_factory=dict)


def record_size(record: Outgoing) -> int:
    """Returns the size that K2 holds against its limit."""
    text = "".join(record.headers) + "".join(record.headers.values())
    return (
        len(record.content) + len(text.encode()) + _RECORD_OVERHEAD + _HEADER_OVERHEAD * len(record.headers)
    )


def _broken_limit(record: Outgoing, spare: int = 0) -> str | None:
    """Says which of K2's limits the record breaks, if any. `spare` bytes are added to its size."""
    headers = record.headers
    try:
        size = record_size(record)
    except (TypeError, UnicodeError):
        return "A header is not valid Unicode text"
    if len(headers) > MAX_HEADERS:
        return f"The record has {len(headers)} headers, and K2 allows {MAX_HEADERS}"
    if size + spare > MAX_RECORD_BYTES:
        return f"The record takes {size:,} bytes with its headers, and K2 allows {MAX_RECORD_BYTES:,}"
    in_headers = size - len(record.content) - _RECORD_OVERHEAD - _HEADER_OVERHEAD * len(headers)
    if in_headers <= MAX_HEADER_NAME_BYTES:  # the smallest of the limits below
        return None
    for name, value in headers.items():
        if len(name.encode()) > MAX_HEADER_NAME_BYTES:
            return f"A header's name is over K2's limit of {MAX_HEADER_NAME_BYTES} bytes"
        if len(value.encode()) > MAX_HEADER_VALUE_BYTES:
            return f"The value of header {name!r} is over K2's limit of {MAX_HEADER_VALUE_BYTES:,} bytes"
    if in_headers > MAX_HEADERS_BYTES:
        return f"The headers take {in_headers:,} bytes, and K2 allows {MAX_HEADERS_BYTES:,}"
    return None


def check_record(record: Outgoing) -> None:
    if fault := _broken_limit(record):
        raise RecordRefused(f"{fault}.", "Shorten it, split it or leave it out.")


def has_room(record: Outgoing) -> bool:
    """Returns whether K2 is sure to take `record`, which decides if an optional header can be added."""
    return _broken_limit(record, spare=_OVERHEAD_MARGIN * len(record.headers)) is None


def all_have_room(records: Sequence[Outgoing], *more_names: str) -> bool:
    """Returns whether K2 is sure to take each, with an id and `more_names` added. If not, check each.

    It checks one made-up record with the longest content, every header name and the longest value,
    which is several times as quick as checking each.
    """
    headers = [record.headers for record in records]
    values = list(chain.from_iterable(map(dict.values, headers)))
    try:
        "".join(values).encode()
    except (TypeError, UnicodeError):
        return False
    names = {ID_HEADER, *more_names}.union(*headers)
    most_characters = max(map(len, values), default=0)
    widest = "x" * max(_WIDEST_CHARACTER * most_characters, 2 * _ID_BYTES)
    content = max([record.content for record in records], key=len, default=b"")
    return has_room(Outgoing(content, dict.fromkeys(names, widest)))


def new_ids(count: int) -> list[str]:
    return os.urandom(_ID_BYTES * count).hex(" ", _ID_BYTES).split()


def with_new_id(record: Outgoing, new_id: str = "") -> Outgoing:
    """Returns `record` with `new_id` or a random `k2kit-id` or, if there is no room for one, with none."""
    stamped = Outgoing(record.content, {**record.headers, ID_HEADER: new_id or new_ids(1)[0]})
    if has_room(stamped):
        return stamped
    return Outgoing(
        record.content, {name: value for name, value in record.headers.items() if name != ID_HEADER}
    )


def prepare_records(values: object, headers: Mapping[str, str], *, ids: bool) -> list[Outgoing]:
    """Returns a checked record for each of `values`. Bytes, text or a mapping count as one value."""
    if isinstance(values, (*_BYTES, str, Mapping)) or not isinstance(values, Iterable):
        values = [values]
    records = [_as_outgoing(value, headers) for value in values]
    if len(records) > 1 and _has_id(headers):
        raise RecordRefused(
            f"These records would share one {ID_HEADER}, so consumers would skip all but the first.",
            "Leave it out, or give each record its own with Outgoing(content, headers).",
        )
    checked = []
    for start in range(0, len(records), _CHECKED_TOGETHER):
        checked += _checked(records[start : start + _CHECKED_TOGETHER], ids=ids)
    return checked


def _checked(records: list[Outgoing], *, ids: bool) -> list[Outgoing]:
    if not all_have_room(records):
        checked = []
        for record in records:
            check_record(record)
            if ids and not _has_id(record.headers):
                record = with_new_id(record)
            checked.append(record)
        return checked
    if ids:
        for record, new_id in zip(records, new_ids(len(records)), strict=True):
            if not _has_id(record.headers):
                record.headers[ID_HEADER] = new_id
    return records


def _has_id(headers: Mapping[str, str]) -> bool:
    return ID_HEADER in headers and bool(str(headers[ID_HEADER]).strip())


def _as_outgoing(value: object, headers: Mapping[str, str]) -> Outgoing:
    """Returns a record with its own copy of the headers, so that an id can be added."""
    own: Mapping[str, str] = {}
    if isinstance(value, Outgoing | Record):
        own = value.headers
        value = value.content
    try:
        return Outgoing(_content(value), {**headers, **own})
    except (TypeError, ValueError, RecursionError) as error:
        raise RecordRefused(f"A value cannot be sent: {error}.", "Pass bytes, text or JSON values.") from None


def _content(value: object) -> bytes:
    if isinstance(value, _BYTES):
        return bytes(value)
    if isinstance(value, str):
        return value.encode()
    encoded = msgspec.json.encode(value)
    # msgspec silently writes NaN and infinity as null. If that may have happened, let json raise for them.
    if b"null" in encoded and msgspec.json.decode(encoded) != value:
        json.dumps(msgspec.to_builtins(value), allow_nan=False)
    return encoded


class ProduceRequest(Struct, frozen=True):
    """The body of one produce call, which stores all of its `count` records or none."""

    body: bytes
    count: int


class RequestPacker:
    """Gathers checked records into requests, in order."""

    def __init__(self, max_records: int = MAX_REQUEST_RECORDS, max_bytes: int = MAX_REQUEST_BYTES) -> None:
        self._max_records = max_records
        self._room = max_bytes - len(_OPENING) - len(_CLOSING)
        self._encoded: list[bytes] = []
        self.size = 0

    def __len__(self) -> int:
        return len(self._encoded)

    def add(self, record: Outgoing) -> ProduceRequest | None:
        """Adds a record. If it does not fit with the earlier ones, returns their request."""
        encoded = _ENCODER.encode(record)
        is_full = self.size + len(encoded) > self._room or len(self._encoded) == self._max_records
        full = self.flush() if is_full else None
        self._encoded.append(encoded)
        self.size += len(encoded) + 1
        return full

    def flush(self) -> ProduceRequest | None:
        if not self._encoded:
            return None
        request = ProduceRequest(b"".join((_OPENING, b",".join(self._encoded), _CLOSING)), len(self._encoded))
        self._encoded = []
        self.size = 0
        return request

    def pack(self, records: Iterable[Outgoing]) -> Iterator[ProduceRequest]:
        """Yields every request for `records`, including a last one that is not full."""
        yield from filter(None, map(self.add, records))
        if last := self.flush():
            yield last
