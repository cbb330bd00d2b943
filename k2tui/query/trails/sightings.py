"""The query that finds the events that hold some values, and beside that samples the records."""

from collections.abc import Iterable, Mapping
from random import Random

from msgspec import Struct

from k2tui.filters import contents_of
from k2tui.filters.holding import rows_holding
from k2tui.query.base import MatchedBlock, Query
from k2tui.query.trails.tokens import IdToken, event_tokens

MOST_RECORDS = 1000  # a value in more records than this is taken to be shared

_SAMPLED_RECORDS = 5000  # of each stream
_SAMPLED_BYTES = 3_000_000


class TrailEvent(Struct, array_like=True):
    stream: str
    row: int  # in its capture
    timestamp_ms: int
    tokens: list[IdToken]


class Sightings(Struct):
    events: dict[str, list[TrailEvent]] = {}  # by the value that they hold; past MOST_RECORDS, only some
    sample: list[TrailEvent] = []
    unsearched: int = 0


class FindValues(Query[Sightings]):
    """`sampled` has the number of records in each stream that is to be sampled."""

    searches_text = True

    def __init__(self, values: Iterable[str], sampled: Mapping[str, int]) -> None:
        self._values = list(values)
        self._sampled = sampled

    def answer(self, blocks: Iterable[MatchedBlock]) -> Sightings:
        found = Sightings()
        for matched in blocks:
            self._search(matched, found)
        return found

    def merge(self, total: Sightings, part: Sightings) -> Sightings:
        total.sample += part.sample
        total.unsearched += part.unsearched
        for value, events in part.events.items():
            total.events.setdefault(value, []).extend(events)
            if len(total.events[value]) > MOST_RECORDS and value in self._values:
                self._values.remove(value)  # later jobs need not look for it
        return total

    def _search(self, matched: MatchedBlock, found: Sightings) -> None:
        block = matched.block
        chosen = self._sample_rows(matched)
        for contents in contents_of(block, matched.rows, matched.decoding):
            found.unsearched += len(contents.unsearched(for_fields=False))
            wanted = [(row, "", found.sample) for row in chosen.intersection(contents.rows)] if chosen else []
            for value in self._values:
                events = found.events.setdefault(value, [])
                room = MOST_RECORDS + 1 - len(events)
                if room > 0:
                    wanted += [
                        (row, value, events) for row in rows_holding(value, contents, contents.rows)[:room]
                    ]
            for row, value, events in wanted:
                tokens = event_tokens(contents, row, value)
                events.append(
                    TrailEvent(block.stream, matched.first_row + row, block.timestamps[row], tokens)
                )

    def _sample_rows(self, matched: MatchedBlock) -> set[int]:
        """Draws the same rows on every run, so that a trail does not change between two."""
        block = matched.block
        records = self._sampled.get(block.stream)
        if not records or not matched.rows:
            return set()
        record_bytes = max(sum(block.content_column.sizes) / len(block), 1)
        share = min(min(_SAMPLED_RECORDS, _SAMPLED_BYTES / record_bytes) / records, 1)
        random = Random(matched.first_row)
        count = int(share * len(matched.rows) + random.random())
        return set(random.sample(matched.rows, min(count, len(matched.rows))))
