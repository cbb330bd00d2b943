"""Which records match? For a caller that has room for only the oldest or the newest few."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec import Raw

from k2tui.query import MatchedBlock, Query
from k2tui.query.formats import DecodedLines
from k2tui.questions.answer import Answer, AnswerRow
from k2tui.questions.base import Question, Scope, not_shown
from k2tui.units import plural

_RECORDS = 20

_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


class _Line(NamedTuple):
    timestamp_ms: int
    json: bytes


_LinesByStream = dict[str, list[_Line]]


class EdgeRecords(Query[_LinesByStream]):
    """Keeps the first or the last `count` matches of each stream. Blocks must come in log order."""

    def __init__(self, count: int, newest: bool) -> None:
        self.edge = slice(-count, None) if newest else slice(count)

    def answer(self, blocks: Iterable[MatchedBlock]) -> _LinesByStream:
        matches_by_stream: dict[str, list[tuple[MatchedBlock, int]]] = {}
        for matched in blocks:
            matches = matches_by_stream.setdefault(matched.block.stream, [])
            matches += [(matched, row) for row in matched.rows[self.edge]]
            matches[:] = matches[self.edge]
        return {
            stream: [_line(matched, row) for matched, row in matches]
            for stream, matches in matches_by_stream.items()
        }

    def merge(self, total: _LinesByStream, part: _LinesByStream) -> _LinesByStream:
        for stream, lines in part.items():
            total[stream] = [*total.get(stream, ()), *lines][self.edge]
        return total


def _line(matched: MatchedBlock, row: int) -> _Line:
    printed = DecodedLines().lines(matched._replace(rows=[row]))
    return _Line(matched.block.timestamps[row], printed.data)


@dataclass(frozen=True, kw_only=True)
class RecordsQuestion(Question[_LinesByStream]):
    """A row has the keys of `-o decoded`. Its values are `Raw` JSON, so numbers stay as they were written."""

    newest: bool = False

    @property
    def title(self) -> str:
        return "Matching records"

    def query(self, scope: Scope) -> EdgeRecords:
        return EdgeRecords(self.limit or _RECORDS, self.newest)

    def present(self, result: _LinesByStream, scope: Scope) -> Answer:
        merged = list(heapq.merge(*result.values(), key=attrgetter("timestamp_ms")))
        lines = merged[self.query(scope).edge]
        table = [
            AnswerRow(key=str(index), cells=[], data=_decode_members(line.json))
            for index, line in enumerate(lines)
        ]
        summary = f"{plural(scope.matches, 'match')} of {plural(scope.records, 'record')}"
        caveats = []
        if hidden := scope.matches - len(lines):
            noun = "older match" if self.newest else "newer match"
            caveats = not_shown(hidden, noun)
        return Answer(table=table, summary=summary, caveats=caveats, is_cut=hidden > 0)
