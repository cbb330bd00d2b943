"""Turns what an application gives to `produce` into checked records with ids."""

import json
from collections.abc import Iterable, Mapping

import msgspec

from k2tui.api.ids import new_ids, with_new_id
from k2tui.api.outgoing import Outgoing, all_have_room, check_record
from k2tui.errors import RecordRefused
from k2tui.model import ID_HEADER, Record

_AT_A_TIME = 1000  # so that one record near a limit slows only its neighbours
_BYTES = (bytes, bytearray, memoryview)
_RECORDS = (Outgoing, Record)


def prepared(values: object, headers: Mapping[str, str], *, ids: bool) -> list[Outgoing]:
    """A checked record for each of `values`. What is not a collection of values is one value."""
    if isinstance(values, (*_BYTES, str, Mapping)) or not isinstance(values, Iterable):
        values = [values]
    records = [_as_outgoing(value, headers) for value in values]
    if len(records) > 1 and _has_id(headers):
        raise RecordRefused(
            f"These records would share one {ID_HEADER}, so consumers would skip all but the first.",
            "Leave it out, or give each record its own with Outgoing(content, headers).",
        )
    groups = (records[start : start + _AT_A_TIME] for start in range(0, len(records), _AT_A_TIME))
    return [record for group in groups for record in _checked(group, ids=ids)]


def _checked(records: list[Outgoing], *, ids: bool) -> list[Outgoing]:
    if not all_have_room(records):
        for record in records:
            check_record(record)
        return [with_new_id(record) if ids and not _has_id(record.headers) else record for record in records]
    if ids:
        for record, new_id in zip(records, new_ids(len(records)), strict=True):
            if not _has_id(record.headers):
                record.headers[ID_HEADER] = new_id
    return records


def _has_id(headers: Mapping[str, str]) -> bool:
    return ID_HEADER in headers and bool(str(headers[ID_HEADER]).strip())


def _as_outgoing(value: object, headers: Mapping[str, str]) -> Outgoing:
    """Its headers are a copy, which can take an id."""
    own: Mapping[str, str] = {}
    if isinstance(value, _RECORDS):
        own, value = value.headers, value.content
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
    # msgspec writes NaN and infinity as null, without a word. A value that comes back equal had neither.
    if b"null" in encoded and msgspec.json.decode(encoded) != value:
        json.dumps(msgspec.to_builtins(value), allow_nan=False)
    return encoded
