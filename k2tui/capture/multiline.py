"""Records of a text log that take several lines: a stack trace under its line, and CRI's partial lines.

`join_lines` joins them within a chunk. `RecordBoundary` finds a place to end a chunk that divides none.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

import msgspec

from k2tui.capture.block import NO_TIME
from k2tui.capture.time_fields import SOURCE_PREFIX, TIME_PREFIX, TimeRules
from k2tui.capture.times import ACCESS_LOG_TIME, DATE_AND_CLOCK
from k2tui.decoding.documents import REFUSALS, without_colour

MOST_JOINED_LINES = 1000
MOST_JOINED_BYTES = 1_000_000

# A partial line waits for its rest until this many whole lines in a row have come from the other stream.
_CRI_REACH = 4
_CRI = re.compile(rb"\d{4}-\d\d-\d\dT\S+ (stdout|stderr) ([PF])(?: |\Z)")

_MONTH = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_TIME_SHAPES = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}(?!\.\d)",  # 2026-10-11, 11/10/26
    r"(?:\d\d[-/]\d\d )?\d\d?:\d\d",  # 10:00, 10-11 10:00
    r"\d{6,8}[ T-]\d\d|\d{10}",  # 20261011 100000, an epoch
    rf"(?:{_MONTH})[a-z]* +\d|\d\d?[-/ ](?:{_MONTH})",  # Oct 11, 11-Oct
    r"[IWEF]\d{4} \d| *\d+\.\d{6}\]",  # glog's I1011 10:00:00, and the kernel's [  12.345678]
)
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_LEADING_TIME = rf"{TIME_PREFIX}\s*[\[(]?{_WEEKDAY}(?:{'|'.join(_TIME_SHAPES)})"
_TIMED_STARTS = (
    r"\d{4}-\d\d-\d\d[T ]",  # the commonest, which goes first for speed
    rf"[^ ]++ [^ ]++ [^ ]++ \[{ACCESS_LOG_TIME}\]",
    _LEADING_TIME,
    rf"\S{{1,80}}[ :]{DATE_AND_CLOCK}",  # after one word, such as a thread's name or grep's file name
)
_LIKE_A_TIME = re.compile("|".join(_TIMED_STARTS).encode())
_SOURCE = re.compile(SOURCE_PREFIX.encode())
_OBJECT = re.compile(rb'\s*\{\s*"')
_BRACKET = re.compile(rb"\s*[\[{]")


def join_lines(lines: list[bytes], rules: TimeRules) -> tuple[list[bytes], Sequence[int]]:
    """Returns the records, and the index of the line that each starts at. No line may be blank."""
    parts: dict[int, list[bytes]] = {}  # of the records that have several, by their first line
    _join_partial_lines(lines, parts)
    _join_continuations(lines, rules, parts)
    if not parts:
        return lines, range(len(lines))
    records = lines.copy()
    for row, texts in parts.items():
        records[row] = b"".join(texts)  # which is empty for a line that has joined another
    starts = [row for row, record in enumerate(records) if record]
    return list(filter(None, records)), starts


def _add_part(parts: dict[int, list[bytes]], lines: list[bytes], head: int, row: int, text: bytes) -> None:
    parts.setdefault(head, [lines[head]]).append(text)
    parts[row] = []


def _join_partial_lines(lines: list[bytes], parts: dict[int, list[bytes]]) -> None:
    if not any(b" P" in line[20:50] for line in lines):
        return
    heads: dict[bytes, int] = {}  # the first line of each stream's unfinished record
    whole_lines = 0  # since the last partial one
    for row, line in enumerate(lines):
        found = _CRI.match(line)
        if not found or whole_lines >= _CRI_REACH:
            heads.clear()
        if not found:
            continue
        stream, flag = found.groups()
        if stream in heads:
            _add_part(parts, lines, heads[stream], row, line[found.end() :])
        if flag == b"P":
            heads.setdefault(stream, row)
            whole_lines = 0
        else:
            heads.pop(stream, None)
            whole_lines += 1


def _join_continuations(lines: list[bytes], rules: TimeRules, parts: dict[int, list[bytes]]) -> None:
    untimed = [row for row, found in enumerate(map(_LIKE_A_TIME.match, lines)) if not found]
    rows = [row for row in untimed if _is_continuation(lines[row], rules)]
    head: int | None = None
    size, previous = 0, -2
    for row in rows:
        if row != previous + 1:
            head, size = None, 0
            if row and _takes_continuations(lines[row - 1], rules):
                head = row - 1
        previous = row
        size += len(lines[row])
        if head is None:
            continue
        if row - head > MOST_JOINED_LINES or size > MOST_JOINED_BYTES:
            head = None
        elif _source_of(lines[head]) in (b"", _source_of(lines[row])):
            _add_part(parts, lines, head, row, b"\n" + lines[row])
        else:
            head = None


def _is_continuation(line: bytes, rules: TimeRules) -> bool:
    if _LIKE_A_TIME.match(without_colour(line)) or _is_json(line):
        return False
    return rules.find_in_text(line) is None


def _takes_continuations(line: bytes, rules: TimeRules) -> bool:
    """Text that was added to JSON would spoil it, and each line of CRI's log has a time of its own."""
    if line.lstrip().startswith(b"{") or _CRI.match(line):
        return False
    return rules.time_of(line) != NO_TIME


def _source_of(line: bytes) -> bytes:
    found = _SOURCE.match(without_colour(line))
    if found:
        return found[0].rstrip(b" |")
    return b""


def _is_json(line: bytes) -> bool:
    """An object counts even if it is damaged."""
    if found := _SOURCE.match(line):
        line = line[found.end() :]
    if _OBJECT.match(line):
        return True
    if _BRACKET.match(line):
        with suppress(*REFUSALS):
            return bool(msgspec.json.decode(line, type=msgspec.Raw))
    return False


def may_be_continued(lines_backwards: Iterable[bytes], rules: TimeRules) -> bool:
    """Whether a line that came next could belong to the last record of these lines."""
    for line in islice(lines_backwards, MOST_JOINED_LINES + 1):
        if not _is_continuation(line, rules):
            return bool(_CRI.match(line)) or _takes_continuations(line, rules)
    return False


class RecordBoundary:
    """Is given lines in order from anywhere in a log, and tells where a new record is sure to start."""

    def __init__(self, rules: TimeRules) -> None:
        self._rules = rules
        self._continuations = 0
        self._continued_bytes = 0
        self._whole_cri_lines = 0

    def is_before(self, line: bytes) -> bool:
        if found := _CRI.match(line):
            is_sure = self._whole_cri_lines >= _CRI_REACH
            if found[2] == b"F":
                self._whole_cri_lines += 1
            else:
                self._whole_cri_lines = 0
            return is_sure
        self._continuations += 1
        self._continued_bytes += len(line)
        if self._continuations > MOST_JOINED_LINES or self._continued_bytes > MOST_JOINED_BYTES:
            return True
        return not _is_continuation(line, self._rules)
