"""Writes whatever a decoder returns as JSON, including what JSON has no form for."""

import json
import math
from base64 import b64encode
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal


def json_text(value: object) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError):
        return _spelled_out(value)


def _spelled_out(value: object) -> str:
    """Writes JSON slowly, for what the encoder refuses: decimals, NaN, and keys that are bytes or lists."""
    if isinstance(value, Mapping):
        members = [f"{_key_text(key)}:{_spelled_out(item)}" for key, item in value.items()]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_spelled_out, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'"{json.dumps(value)}"'
    if isinstance(value, Decimal):
        if value.is_finite():
            return str(value)
        return f'"{value}"'
    return _encode(value)


def _key_text(key: object) -> str:
    if isinstance(key, Mapping | tuple):
        # Not as JSON, whose quotes would be escaped again at each level of a key within a key.
        return _encode(repr(key))
    text = _spelled_out(key)
    if text.startswith('"'):
        return text
    return f'"{text}"'


def _as_string(value: object) -> str:
    if isinstance(value, Decimal):
        raise TypeError("the encoder cannot write a decimal as a number")
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value)


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":"), default=_as_string
).encode
