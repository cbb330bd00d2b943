"""Tells JSON, bad JSON, text and binary apart."""

import json
import re
from enum import StrEnum
from itertools import accumulate
from typing import NoReturn

import msgspec

MAX_DEPTH = 500

_SAMPLE = 1024
_CONTROLS = bytes(set(range(32)) - set(b"\a\b\t\n\f\r\x1b"))  # the rest are common in logs
_MAY_BE_JSON = re.compile(rb'[ \t\r\n]*+(?:[{\["0-9-]|true|false|null)')
# `[INFO] ready` and `[12:30] up` are text, so a bracket counts only if an element follows it.
_MEANT_AS_JSON = re.compile(
    rb"""(?:\xef\xbb\xbf)?\s*+(?:\{ | \[\s*+(?:[{\["'] | \Z
    | (?:[-+.0-9eE]++|-?Infinity|NaN|true|false|null)\s*+(?:,|\]?\s*+\Z)))""",
    re.VERBOSE,
)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


class Kind(StrEnum):
    JSON = "JSON"
    BAD_JSON = "bad JSON"
    TEXT = "text"
    BINARY = "binary"
    EMPTY = "empty"


class TooDeep(Exception):
    """JSON whose brackets balance, but nest past MAX_DEPTH."""


def json_fault(data: bytes) -> str | None:
    """Why `data` is not JSON, or None if it is. Raises TooDeep."""
    if len(data) > MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        steps = _bracket_steps(data)
        if any(map(MAX_DEPTH.__lt__, accumulate(memoryview(steps).cast("b")))):
            if steps.count(1) * 2 == len(steps):
                raise TooDeep
            return "its brackets do not balance"
    try:
        if not data.isascii():
            data.decode()
        _check_syntax(data)
    except UnicodeDecodeError as error:
        return f"byte {error.start:,} is not UTF-8"
    except msgspec.DecodeError:
        return _explained_fault(data.decode())
    return None


def is_meant_as_json(data: bytes) -> bool:
    """Whether `data`, though not valid, is plainly an attempt at JSON."""
    sample = data[:_SAMPLE]
    return _MEANT_AS_JSON.match(sample) is not None and _odd_bytes(sample) * 5 <= len(sample)


def may_be_json(data: bytes) -> bool:
    return _MAY_BE_JSON.match(data) is not None


def is_text(data: bytes) -> bool:
    """Text has no NUL, and at most about one stray byte or control in ten."""
    sample = data[:_SAMPLE]
    return b"\0" not in data and _odd_bytes(sample) * 10 <= len(sample) + 6


def _odd_bytes(sample: bytes) -> int:
    return len(sample) - len(sample.decode(errors="ignore").encode().translate(None, _CONTROLS))


def _bracket_steps(data: bytes) -> bytes:
    """1 for each bracket that opens and -1 for each that closes, leaving out those in strings."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_BRACKET_STEPS, _NOT_STRUCTURE)
    return b"".join(marks.replace(b'""', b"").split(b'"')[::2])


def _explained_fault(text: str) -> str | None:
    """The standard library is slower, but words faults well and, like JSON, allows a lone surrogate."""
    if text.startswith("\ufeff"):
        return "it starts with a byte order mark"
    try:
        json.loads(text, parse_int=str, parse_float=str, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        if error.pos >= len(text.rstrip()):
            return "it ends too soon"
        return f"{error.msg.removesuffix(' at').lower()} at line {error.lineno:,}, column {error.colno:,}"
    except ValueError as error:
        return str(error)
    return None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
