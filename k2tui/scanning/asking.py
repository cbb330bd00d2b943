"""Answers questions from records as they arrive, keeping none of them. That is how the commands ask."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from k2tui.query import MatchedBlock, Query, Reach
from k2tui.questions.answer import Answer
from k2tui.questions.base import Question, Scope, StreamCoverage
from k2tui.scanning.scan import Scan


async def ask_while_reading(scan: Scan, questions: Sequence[Question[Any]]) -> list[Answer]:
    """Reads the records once, and returns an answer to each question. The scan must not be open yet."""
    for question in questions:
        question.check(scan.filter)
    async with scan.opened():
        queries = [question.query(scope_of(scan)) for question in questions]
        if len(queries) == 1:
            results = [await scan.answer(queries[0])]
        else:
            results = await scan.answer(_Together(queries))
    scope = scope_of(scan)
    return [question.answer(result, scope) for question, result in zip(questions, results, strict=True)]


def scope_of(scan: Scan) -> Scope:
    streams = []
    for source in scan.inputs:
        progress = source.snapshot()
        streams.append(StreamCoverage(source.name, progress.covered, progress.gaps, progress.shortfall))
    caveats = list(filter(None, [scan.shortfall, *scan.caveats]))
    scope = Scope(
        filter=scan.filter,
        streams=streams,
        names_streams=scan.names_streams,
        has_other_times=bool(scan.request.files) or scan.window.since_ms is not None,
        records=scan.searched,
        matches=scan.matched,
        unsearched=scan.unsearched,
        caveats=[*caveats, *scan.filter_notes],
        is_complete=not caveats,
    )
    if scan.no_matches:
        return replace(scope, caveats=[*scope.caveats, scan.no_matches])
    return scope


class _Together(Query[list[Any]]):
    """Runs several queries of one kind on the same blocks."""

    def __init__(self, queries: Sequence[Query[Any]]) -> None:
        self._queries = queries

    @property
    def reach(self) -> Reach:  # type: ignore[override]
        return self._queries[0].reach

    def answer(self, blocks: Iterable[MatchedBlock]) -> list[Any]:
        blocks = list(blocks)
        return [query.answer(blocks) for query in self._queries]

    def merge(self, total: list[Any], part: list[Any]) -> list[Any]:
        return [query.merge(*results) for query, *results in zip(self._queries, total, part, strict=True)]
