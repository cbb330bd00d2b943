"""Tells JSON, bad JSON, text and binary apart."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from enum import StrEnum
from itertools import accumulate
from typing import NoReturn

import msgspec
from msgspec import Raw

MAX_DEPTH = 500

Json = bytes | Raw  # one value, as it was written

_SAMPLE = 1024
_AT_ONCE = 100_000  # a longer call into C would hold up the thread that draws
_LONGEST_EXPLAINED = 20_000  # a screen of rows may each ask
_SURROGATE = re.compile(rb"\\u[dD]")
_CONTROLS = bytes(set(range(32)) - set(b"\a\b\t\n\f\r\x1b"))  # the rest are common in logs
_MAY_BE_JSON = re.compile(rb'[ \t\r\n]*+(?:[{\["]|[0-9-][-+.0-9eE]*+\s*+\Z|true|false|null)')
# `[INFO] ready` and `[12:30] up` are text, so a bracket counts only if an element follows it.
_MEANT_AS_JSON = re.compile(
    rb"""(?:\xef\xbb\xbf)?\s*+(?:\{ | \[\s*+(?:[{\["'] | \Z
    | (?:[-+.0-9eE]++|-?Infinity|NaN|true|false|null)\s*+(?:,|\]?\s*+\Z)))""",
    re.VERBOSE,
)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_RAW = msgspec.json.Decoder(Raw)


class Kind(StrEnum):
    JSON = "JSON"
    BAD_JSON = "bad JSON"
    TEXT = "text"
    BINARY = "binary"
    EMPTY = "empty"


class TooDeep(Exception):
    """JSON whose brackets balance, but nest past MAX_DEPTH."""


def count_values(data: bytes) -> int:
    """Returns 1 for valid JSON, more for several objects or lists in a row, and else 0. Raises TooDeep."""
    if len(data) > MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        steps = _bracket_steps(data)
        if _is_too_deep(steps):
            if steps.count(1) * 2 == len(steps):
                raise TooDeep
            return 0
    if is_utf8(data):
        return len(split_values(data))
    return 0


def split_values(data: bytes) -> Sequence[Json]:
    """Returns the one JSON value in `data`, or each of several objects or lists; none if it is not JSON."""
    readable = _readable(data)
    try:
        values: list[Raw] = _RAW.decode_lines(readable)
    except (msgspec.DecodeError, RecursionError):
        return ()
    if len(values) == 1:
        return (data,)
    if not is_meant_as_json(data) or any(memoryview(value)[0] not in b"{[" for value in values):
        return ()
    if readable == data:
        return values
    originals, end = [], 0
    for value in values:
        end = readable.find(value, end) + len(value)
        originals.append(data[end - len(value) : end])
    return originals


def _readable(data: bytes) -> bytes:
    """Returns `data` at the same length without escaped surrogates: msgspec refuses a lone one."""
    if b"\\" in data:
        return _SURROGATE.sub(rb"\\u0", data)
    return data


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def has_bracket_run(data: bytes) -> bool:
    """Whether `data` shows the usual sign of too much depth. To measure it takes as long as to read it."""
    steps = data[::49].translate(_BRACKET_STEPS)  # so a run of 400 gives eight in a row
    return b"\x01" * 8 in steps or b"\xff" * 8 in steps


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


def is_clean_text(data: bytes) -> bool:
    """Whether all of `data` is UTF-8, with no control character but those that are common in logs."""
    return is_utf8(data) and len(data.translate(None, _CONTROLS)) == len(data)


def _odd_bytes(sample: bytes) -> int:
    return len(sample) - len(sample.decode(errors="ignore").encode().translate(None, _CONTROLS))


def _bracket_steps(data: bytes) -> bytes:
    """Returns 1 for each bracket that opens and -1 for each that closes, leaving out those in strings."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_BRACKET_STEPS, _NOT_STRUCTURE)
    return b"".join(marks.replace(b'""', b"").split(b'"')[::2])


def _is_too_deep(steps: bytes) -> bool:
    depth = 0
    for start in range(0, len(steps), _AT_ONCE):
        piece = steps[start : start + _AT_ONCE]
        if max(accumulate(memoryview(piece).cast("b"), initial=depth)) > MAX_DEPTH:
            return True
        depth += 2 * piece.count(1) - len(piece)
    return False


def json_fault(data: bytes) -> str:
    """Returns why `data`, which is not JSON, is not. The standard library words that best, but is slow."""
    if data.startswith(BOM_UTF8):
        return "it starts with a byte order mark"
    if len(data) > MAX_DEPTH and _is_too_deep(_bracket_steps(data)):
        return "its brackets do not balance"
    complaint = ""
    try:
        text = data.decode()
        _RAW.decode(_readable(data))
    except UnicodeDecodeError as error:
        return f"byte {error.start:,} is not UTF-8"
    except msgspec.DecodeError as error:
        complaint = str(error)
    if len(data) <= _LONGEST_EXPLAINED:
        try:
            json.loads(text, parse_int=str, parse_float=str, parse_constant=_refuse_constant)
        except json.JSONDecodeError as error:
            if error.pos < len(text.rstrip()):
                fault = error.msg.removesuffix(" at").lower()
                return f"{fault} at line {error.lineno:,}, column {error.colno:,}"
        except ValueError as error:
            return str(error)
    return complaint.partition("malformed: ")[2] or "it ends too soon"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
