"""Samples a capture for the headers and fields in it: for completion, columns and the list of fields."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from msgspec import Struct, field

from k2tui.capture import Block, Capture, StoredBlock
from k2tui.decoding import decode
from k2tui.filters import Field
from k2tui.model import DEAD_LETTER_PREFIX, ID_HEADER, Decoding, Record
from k2tui.query.question import Question
from k2tui.query.sweep import Job
from k2tui.query.workers import Workers

MOST_FIELDS = 500
MOST_VALUES = 50

_WHOLE_ROWS = 1000  # so many are all looked at; the rest are sampled, ever more thinly
_ROWS_A_BLOCK = 32
_THINNING_ROWS = 25_000
_LONGEST_VALUE = 200
_LARGEST_CONTENT = 1_000_000
_BYTES_A_BLOCK = 2_000_000
_LEAVES_A_RECORD = 300
_ELEMENTS_A_LIST = 8
_DEEPEST = 12
_DEAD_LETTER_COLUMNS = [DEAD_LETTER_PREFIX + name for name in ("error", "attempts", "source-timestamp-ms")]

# A header's name in lower case, or a JSON path in which None is any element of a list.
_Name = str | tuple[str | None, ...]
_load_as_written = json.JSONDecoder(parse_int=str, parse_float=str).decode


class SeenField(Struct, frozen=True):
    field: Field
    header: str | None  # its name, if it is a header
    share: float  # of the sampled records, those that have it; 0 for a header seen outside the sample
    values: tuple[str, ...]  # the commonest first
    varied: bool  # it has more values than these


class Survey(Struct, frozen=True):
    fields: tuple[SeenField, ...] = ()  # headers first
    sampled: int = 0
    crowded: bool = False  # there are more than MOST_FIELDS

    @property
    def seen(self) -> Mapping[Field, Sequence[str]]:
        return {each.field: each.values for each in self.fields}

    def telling_headers(self, most: int) -> list[str]:
        """Those that say what kind of record a row is: on most records, with a few values, not an id."""
        headers = {each.header: each for each in self.fields if each.header is not None}
        if dead_letter := [name for name in _DEAD_LETTER_COLUMNS if name in headers]:
            return dead_letter
        telling = [
            (name, each)
            for name, each in headers.items()
            if each.share >= 0.3 and not each.varied and name != ID_HEADER
        ]
        telling.sort(key=lambda item: (len(item[1].values) < 2, not _names_a_kind(item[0]), -item[1].share))
        return [name for name, _ in telling[:most]]


def _names_a_kind(header: str) -> bool:
    return header != "content-type" and any(word in header for word in ("type", "event", "kind", "level"))


class _Values(Struct):
    records: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    varied: bool = False

    def add(self, value: str, count: int = 1) -> None:
        if value in self.counts or (len(self.counts) < MOST_VALUES and len(value) <= _LONGEST_VALUE):
            self.counts[value] += count
        else:
            self.varied = True


class _Sample(Struct):
    records: int = 0
    names: dict[_Name, _Values] = field(default_factory=dict)
    crowded: bool = False

    def values_of(self, name: _Name) -> _Values:
        if name not in self.names:
            if len(self.names) >= MOST_FIELDS:
                self.crowded = True
                return _Values()
            self.names[name] = _Values()
        return self.names[name]

    def add(self, record: Record, document: Any) -> None:
        self.records += 1
        present: set[_Name] = set()
        headers = [(name.lower(), value) for name, value in record.headers.items()]
        for name, value in (*headers, *islice(_leaves(document, ()), _LEAVES_A_RECORD)):
            values = self.values_of(name)
            values.add(value)
            values.records += name not in present
            present.add(name)

    def add_rare_headers(self, block: Block) -> None:
        """A block lists its headers' names, so none is missed, even if one record in a million has it."""
        unseen = {name for name in block.header_names if name.lower() not in self.names}
        if unseen and not self.crowded:
            for headers in block.headers:
                for name in unseen.intersection(headers):
                    self.values_of(name.lower()).add(headers[name])

    def merge(self, other: "_Sample") -> None:
        self.records += other.records
        self.crowded |= other.crowded
        for name, theirs in other.names.items():
            ours = self.values_of(name)
            ours.records += theirs.records
            ours.varied |= theirs.varied
            for value, count in theirs.counts.items():
                ours.add(value, count)


def _leaves(value: Any, path: tuple[str | None, ...]) -> Iterator[tuple[_Name, str]]:
    if len(path) > _DEEPEST:
        return
    if isinstance(value, dict):
        for key, member in value.items():
            if len(key) <= _LONGEST_VALUE:
                yield from _leaves(member, (*path, key))
    elif isinstance(value, list):
        for element in value[:_ELEMENTS_A_LIST]:
            yield from _leaves(element, (*path, None))
    elif path:
        yield path, value if isinstance(value, str) else json.dumps(value)


def _sample_blocks(blocks: list[StoredBlock], decoding: Decoding) -> _Sample:
    sample = _Sample()
    for stored in blocks[:: -1 - blocks[0].first_row // _THINNING_ROWS]:
        block, room = stored.load(), _BYTES_A_BLOCK
        step = 1 if stored.first_row < _WHOLE_ROWS else stored.count // _ROWS_A_BLOCK | 1
        for row in range(0, stored.count, step):
            record, document = block.record(row), None
            if room > 0:
                decoded = decode(record.content, record.headers, decoding, _LARGEST_CONTENT)
                room -= len(decoded.data)
                document = _load_as_written(decoded.data.decode()) if decoded.has_fields else None
            sample.add(record, document)
    for block in map(StoredBlock.load, blocks):
        sample.add_rare_headers(block)
    return sample


class Surveying(Question[_Sample]):
    REST_SECONDS = 0.5

    def __init__(self, capture: Capture, workers: Workers, decoding: Decoding) -> None:
        super().__init__(capture, workers)
        self._decoding = decoding
        self._sample = _Sample()
        self._snapshot: Survey | None = None

    def snapshot(self) -> Survey:
        """The same object until there is something new."""
        if self._snapshot is None:
            sample = self._sample
            fields = [_seen(name, values, sample.records) for name, values in sample.names.items()]
            fields.sort(key=lambda each: each.header is None)
            self._snapshot = Survey(tuple(fields), sample.records, sample.crowded)
        return self._snapshot

    def _job(self, blocks: list[StoredBlock]) -> Job[_Sample]:
        return partial(_sample_blocks, blocks, self._decoding)

    def _merge(self, answer: _Sample) -> None:
        self._sample.merge(answer)
        self._snapshot = None


def _seen(name: _Name, values: _Values, sampled: int) -> SeenField:
    common = tuple(value for value, _ in values.counts.most_common())
    if isinstance(name, str):
        return SeenField(Field.header(name), name, values.records / sampled, common, values.varied)
    return SeenField(Field.json(name), None, values.records / sampled, common, values.varied)
