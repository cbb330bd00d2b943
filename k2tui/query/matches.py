"""Finds the rows that one filter matches, and when they came."""

from functools import partial

from msgspec import Struct

from k2tui.capture import Capture, StoredBlock
from k2tui.filters import Filter, compile_filter
from k2tui.model import Decoding, Window
from k2tui.query.question import Question
from k2tui.query.rows import RowSet, to_bits
from k2tui.query.sweep import Job
from k2tui.query.timeline import Timeline
from k2tui.query.workers import Workers


class _Found(Struct):
    first_row: int
    timeline: Timeline
    bits: int = 0
    unsearched: int = 0


def _find(blocks: list[StoredBlock], wanted: Filter, decoding: Decoding, timeline: Timeline) -> _Found:
    match = compile_filter(wanted, decoding)
    found = _Found(blocks[0].first_row, timeline)
    for stored in blocks:
        if not stored.overlaps(wanted.window):
            continue
        block = stored.load()
        matches = match(block)
        found.unsearched += matches.unsearched
        if not matches.rows:
            continue
        found.bits |= to_bits(matches.rows, stored.count) << (stored.first_row - found.first_row)
        if timeline.is_one_slice(stored):
            timeline.add(stored.oldest_ms, len(matches.rows))
        else:
            timeline.add_each(map(block.timestamps.__getitem__, matches.rows), Window())
    return found


class Matching(Question[_Found]):
    def __init__(
        self, capture: Capture, workers: Workers, wanted: Filter, decoding: Decoding, near: int
    ) -> None:
        super().__init__(capture, workers, near)
        self._filter = wanted
        self._decoding = decoding
        self.rows = RowSet()
        self.timeline = Timeline()
        self.unsearched = 0

    def _job(self, blocks: list[StoredBlock]) -> Job[_Found]:
        timeline = Timeline.fitting(self._capture, self._filter.window)
        return partial(_find, blocks, self._filter, self._decoding, timeline)

    def _merge(self, answer: _Found) -> None:
        self.rows.forget_before(self._capture.first_row)
        self.rows.add(answer.first_row, answer.bits)
        self.timeline.merge(answer.timeline)
        self.timeline.forget_dropped(self._capture)
        self.unsearched += answer.unsearched
