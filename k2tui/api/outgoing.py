"""A record to send, and K2's limits on it."""

from collections.abc import Sequence
from itertools import chain

from msgspec import Struct, field

from k2tui.errors import RecordRefused
from k2tui.model import ID_HEADER

ID_DIGITS = 32
MAX_RECORD_BYTES = 1_000_000
MAX_HEADERS = 32
MAX_HEADER_NAME_BYTES = 256
MAX_HEADER_VALUE_BYTES = 8192
MAX_HEADERS_BYTES = 65_536

_WIDEST_CHARACTER = 4  # bytes of UTF-8
_RECORD_OVERHEAD = 14
_HEADER_OVERHEAD = 3
_OVERHEAD_DOUBT = 3  # for each header: K2's framing is known only from a few measurements


class Outgoing(Struct, frozen=True, gc=False, omit_defaults=True):
    """A record to send."""

    content: bytes
    headers: dict[str, str] = field(default_factory=dict)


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


def all_have_room(records: Sequence[Outgoing], *more_names: str) -> bool:
    """Whether K2 is sure to take each, with an id and `more_names` added. If not, ask record by record.

    It tries one record that has the worst of them all, which is several times as quick as trying each.
    """
    headers = [record.headers for record in records]
    values = list(chain.from_iterable(map(dict.values, headers)))
    try:
        "".join(values).encode()
    except (TypeError, UnicodeError):
        return False
    names = {ID_HEADER, *more_names}.union(*headers)
    widest = "x" * max(_WIDEST_CHARACTER * max(map(len, values), default=0), ID_DIGITS)
    content = max([record.content for record in records], key=len, default=b"")
    return has_room(Outgoing(content, dict.fromkeys(names, widest)))
