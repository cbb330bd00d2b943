"""What a worker does for a scan: loads a few blocks, filters them, and answers the query for them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Any, Generic

from msgspec import Struct

from k2tui.capture import Block, StoredBlock
from k2tui.capture.block import BlockSubset
from k2tui.capture.store import Extent
from k2tui.errors import FileError
from k2tui.filters import Filter, is_encoded, pack_contents
from k2tui.model import Window
from k2tui.query.base import A, MatchedBlock, PartialAnswer, Query, Reach, answer_part, find_matches
from k2tui.query.matches import from_bits


class BlockTask(Struct, array_like=True, gc=False):
    """All that a worker needs to filter one block."""

    stored: StoredBlock
    stream: str
    span: Window
    wanted: Filter
    candidates: int | None  # the bits of the only rows that can match
    notes: dict[int, str]
    selects_marked: bool
    decoded: Extent | None  # None asks for the decoded form to be made, if that is worth it
    sampled: int | None = None  # if set, so many random rows stand in for the block


class JobResult(Struct, Generic[A]):
    part: PartialAnswer[A]
    decoded: dict[int, bytes]  # forms to cache, by the task's place in the job
    masked: dict[int, bytes]  # likewise
    seconds: float


def run_job(query: Query[A], tasks: list[BlockTask]) -> JobResult[A]:
    started = time.perf_counter()
    job = _Job(query)
    part = answer_part(query, job.matched_blocks(tasks))
    return JobResult(part, job.decoded, job.masked, time.perf_counter() - started)


class _Job:
    def __init__(self, query: Query[Any]) -> None:
        self.decoded: dict[int, bytes] = {}
        self.masked: dict[int, bytes] = {}
        self._query = query
        # Checking a block for encoded content costs a fifth of a scan. After one plain block, it is skipped.
        self._looks_plain = False

    def matched_blocks(self, tasks: list[BlockTask]) -> Iterator[MatchedBlock]:
        for place, task in enumerate(tasks):
            block = task.stored.load()
            block.stream = task.stream
            block.set_marks(task.notes)
            if task.sampled is None:
                self._attach_decoded(block, task, place)
                candidates = None
                if task.candidates is not None:
                    candidates = from_bits(task.candidates)
                yield _matched(block, task, candidates)
            else:
                yield _matched_sample(block, task, task.sampled)
            if task.stored.masked is None and (data := block.cached()):
                self.masked[place] = data

    def _attach_decoded(self, block: Block, task: BlockTask, place: int) -> None:
        """Gives the block its decoded form, from the cache or newly made, if that saves work."""
        reads_content = task.wanted.reads_content or self._query.searches_text
        if task.decoded is not None:
            if task.decoded.size and (self._query.reads_fields or reads_content):
                with suppress(FileError):  # it may have been deleted to make room for records
                    block.decoded = task.decoded.read()
        elif not self._looks_plain:
            decoding = task.stored.decoding
            searches_text = task.candidates is None and reads_content
            if self._is_worth_decoding(task) or (searches_text and is_encoded(block, decoding)):
                block.decoded = self.decoded[place] = pack_contents(block, decoding)
            self._looks_plain = not block.decoded and (searches_text or place in self.decoded)

    def _is_worth_decoding(self, task: BlockTask) -> bool:
        """Decoding a whole block pays only if most of it was going to be decoded anyway."""
        if task.candidates is None or task.candidates.bit_count() * 2 > task.stored.count:
            return task.wanted.reads_fields or self._query.reads_fields
        return self._query.reads_fields and self._query.reach is not Reach.MATCHES


def _matched(block: Block, task: BlockTask, candidates: Sequence[int] | None) -> MatchedBlock:
    decoding = task.stored.decoding
    rows, unsearched = find_matches(block, task.wanted, decoding, candidates)
    if task.selects_marked and block.marked:
        rows = sorted({*rows, *block.marked})
    return MatchedBlock(block, rows, decoding, task.stored.first_row, task.span, unsearched)


def _matched_sample(block: Block, task: BlockTask, count: int) -> MatchedBlock:
    rows = sorted(Random(task.stored.first_row).sample(range(len(block)), count))
    candidates = None
    if task.candidates is not None:
        candidates = [place for place, row in enumerate(rows) if task.candidates >> row & 1]
    return _matched(BlockSubset(block, rows), task, candidates)
