"""Makes records to send, and checks them against K2's limits."""

import json
import os
from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct, field

from k2tui.errors import RecordRefused
from k2tui.model import ID_HEADER, Record

MAX_RECORD_BYTES = 1_000_000
MAX_HEADERS = 32
MAX_HEADER_NAME_BYTES = 256
MAX_HEADER_VALUE_BYTES = 8192
MAX_HEADERS_BYTES = 65_536

_RECORD_OVERHEAD = 14
_HEADER_OVERHEAD = 3
_OVERHEAD_DOUBT = 3  # for each header: K2's framing is known only from a few measurements


class Outgoing(Struct, frozen=True, gc=False, omit_defaults=True):
    """A record to send."""

    content: bytes
    headers: dict[str, str] = field(default_factory=dict)


def prepared(values: object, headers: Mapping[str, str], *, ids: bool) -> list[Outgoing]:
    """A checked record for each of `values`. What is not a collection of values is one value."""
    if isinstance(values, bytes | bytearray | memoryview | str | Mapping) or not isinstance(values, Iterable):
        values = [values]
    records = [_as_outgoing(value, headers) for value in values]
    for record in records:
        check_record(record)
    if len(records) > 1 and _has_id(headers):
        raise RecordRefused(
            f"These records would share one {ID_HEADER}, so consumers would skip all but the first.",
            "Leave it out, or give each record its own with Outgoing(content, headers).",
        )
    return [with_new_id(record) if ids and not _has_id(record.headers) else record for record in records]


def _has_id(headers: Mapping[str, str]) -> bool:
    return bool(str(headers.get(ID_HEADER, "")).strip())


def _as_outgoing(value: object, headers: Mapping[str, str]) -> Outgoing:
    if isinstance(value, Outgoing | Record):
        return _as_outgoing(value.content, {**headers, **value.headers})
    try:
        return Outgoing(_content(value), dict(headers))
    except (TypeError, ValueError, RecursionError) as error:
        raise RecordRefused(f"A value cannot be sent: {error}.", "Pass bytes, text or JSON values.") from None


def _content(value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return value.encode()
    encoded = msgspec.json.encode(value)
    if b"null" in encoded:  # which is also what msgspec makes of NaN and infinity, without a word
        json.dumps(msgspec.to_builtins(value), allow_nan=False)
    return encoded


def record_size(record: Outgoing) -> int:
    """The size that K2 holds against its limit."""
    text = "".join(record.headers) + "".join(record.headers.values())
    return (
        len(record.content) + len(text.encode()) + _RECORD_OVERHEAD + _HEADER_OVERHEAD * len(record.headers)
    )


def _fault(record: Outgoing, spare: int = 0) -> str | None:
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
    if in_headers <= MAX_HEADER_NAME_BYTES:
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
    if fault := _fault(record):
        raise RecordRefused(f"{fault}.", "Shorten it, split it or leave it out.")


def has_room(record: Outgoing) -> bool:
    """Whether K2 is sure to take `record`. For deciding if an optional header can be added."""
    return _fault(record, spare=_OVERHEAD_DOUBT * len(record.headers)) is None


def with_new_id(record: Outgoing) -> Outgoing:
    """`record` with a new `k2kit-id` or, if there is no room for one, with none."""
    stamped = Outgoing(record.content, {**record.headers, ID_HEADER: os.urandom(16).hex()})
    if has_room(stamped):
        return stamped
    return Outgoing(
        record.content, {name: value for name, value in record.headers.items() if name != ID_HEADER}
    )
