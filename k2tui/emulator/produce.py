"""K2's rules for what may be produced."""

import math
from typing import Annotated

from msgspec import Meta, Struct, field

from k2tui.emulator.calls import Call
from k2tui.emulator.log import Entry
from k2tui.emulator.replies import Refusal

MAX_RECORD_BYTES = 1_000_000
MAX_RECORDS = 50_000  # the most that is known to work; 150,000 are known to give 10212
MAX_HEADERS = 32
MAX_NAME_BYTES = 256
MAX_VALUE_BYTES = 8192
MAX_HEADER_BYTES = 65_536

# K2's overhead was measured at 11 to 14 bytes for a bare record, and 47 with ten headers.
_RECORD_OVERHEAD = 14
_HEADER_OVERHEAD = 3.3


class _Record(Struct, forbid_unknown_fields=True, gc=False):
    content: bytes
    headers: Annotated[dict[str, str], Meta(max_length=MAX_HEADERS)] = field(default_factory=dict)


class _Produce(Struct, forbid_unknown_fields=True):
    records: Annotated[list[_Record], Meta(min_length=1)]


def checked_records(call: Call, now_ms: int) -> list[Entry]:
    """The records of a produce call under their shared timestamp, if every one is within the limits."""
    records = call.parse(_Produce).records
    if len(records) > MAX_RECORDS:
        raise Refusal(10212, f"The outcome of appending over {MAX_RECORDS:,} records is unknown")
    for index, record in enumerate(records):
        if len(record.content) + _RECORD_OVERHEAD + _headers_size(index, record.headers) > MAX_RECORD_BYTES:
            raise Refusal(10207, f"Record {index} is over {MAX_RECORD_BYTES:,} bytes")
    return [(now_ms, record.content, record.headers) for record in records]


def _headers_size(index: int, headers: dict[str, str]) -> int:
    total = 0
    for name, value in headers.items():
        name_bytes, value_bytes = len(name.encode()), len(value.encode())
        total += name_bytes + value_bytes
        if name_bytes > MAX_NAME_BYTES or value_bytes > MAX_VALUE_BYTES or total > MAX_HEADER_BYTES:
            raise Refusal(
                10204,
                f"Invalid request: the headers of record {index} are over {MAX_NAME_BYTES} bytes for a name, "
                f"{MAX_VALUE_BYTES:,} for a value or {MAX_HEADER_BYTES:,} in all",
            )
    return total + math.ceil(_HEADER_OVERHEAD * len(headers))
