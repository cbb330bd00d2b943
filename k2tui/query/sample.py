"""Even samples of records, in bounded memory, and the query for one of the matches and one of the rest."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from random import Random
from typing import Any

import msgspec
from msgspec import Struct

from k2tui.capture import Block
from k2tui.decoding import Kind, decode
from k2tui.decoding.documents import REFUSALS
from k2tui.decoding.key_values import may_have_pairs
from k2tui.filters import contents_of, field_documents, rows_within
from k2tui.filters.prefilter import without
from k2tui.model import Window
from k2tui.query.base import MatchedBlock, Query, Reach

_MOST_BYTES = 12_000_000  # on each side
_LARGEST_WHOLE = 32_000  # a larger record is cut down, so that a few cannot fill the sample
_LONGEST_STRING = 1000
_MOST_PARTS = 100  # of a list or an object in such a record
_DEEPEST = 12
_SLACK = 1.2  # a reservoir is trimmed when it is so much too full


class SampledRecord(Struct, array_like=True, gc=False):
    timestamp_ms: int
    row: int
    stream: str
    headers: dict[str, str]
    document: bytes  # its fields, as valid JSON
    text: bytes  # its content, if that is plain text
    is_cut: bool


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(SampledRecord).decode


class Reservoir(Struct):
    """A reservoir sample that can be merged: each record gets a random key, and low keys are kept."""

    most: int
    most_bytes: int
    threshold: float = 1.0  # records with a key under this are kept
    seen: int = 0
    size: int = 0
    kept: list[tuple[float, bytes]] = []  # each record's key, and the record as it was packed

    @property
    def is_whole(self) -> bool:
        return len(self.kept) == self.seen

    def thinned(self, most: int) -> "Reservoir":
        """Returns a copy with at most so many records, which is as even a sample as this one."""
        return Reservoir(
            most, self.most_bytes, self.threshold, self.seen, self.size, sorted(self.kept)[:most]
        )

    def add(
        self, matched: MatchedBlock, rows: Sequence[int], pack: Callable[[MatchedBlock, int], bytes]
    ) -> None:
        """Draws from `rows`, and packs those that are kept."""
        block = matched.block
        rng = Random(f"{block.stream} {matched.first_row} {block.span} {self.seen} {len(rows)}")
        self.seen += len(rows)
        threshold = self.threshold
        for place in _chosen(len(rows), threshold, rng):
            key = rng.random() * threshold
            if key < self.threshold:  # which a trim may have lowered
                packed = pack(matched, rows[place])
                self.kept.append((key, packed))
                self.size += len(packed)
                self._trim()

    def merge(self, other: "Reservoir") -> None:
        self.seen += other.seen
        if other.threshold < self.threshold:
            self.threshold = other.threshold
            self.kept = [(key, packed) for key, packed in self.kept if key < self.threshold]
            self.size = sum(len(packed) for _, packed in self.kept)
        added = [(key, packed) for key, packed in other.kept if key < self.threshold]
        self.kept += added
        self.size += sum(len(packed) for _, packed in added)
        self._trim()

    def _trim(self) -> None:
        if len(self.kept) > self.most * _SLACK or self.size > self.most_bytes * _SLACK:
            self.kept.sort()
            sizes = accumulate(len(packed) for _, packed in self.kept[: self.most])
            fitting = [size for size in sizes if size <= self.most_bytes]
            self.threshold, _ = self.kept[len(fitting)]
            if fitting:
                self.size = fitting[-1]
            else:
                self.size = 0
            del self.kept[len(fitting) :]


def _chosen(count: int, chance: float, rng: Random) -> Iterator[int]:
    """Yields each of `count` places with that chance. It draws the gaps between them, which is quicker."""
    if chance >= 1:
        yield from range(count)
    elif chance > 0:
        scale = math.log1p(-chance)
        place = -1
        while True:
            gap = int(math.log1p(-rng.random()) / scale)
            place += 1 + gap
            if place >= count:
                return
            yield place


def _sampled(matched: MatchedBlock, row: int) -> bytes:
    record = matched.block.record(row)
    decoded = decode(record.content, record.headers, matched.decoding)
    document = decoded.document
    if matched.decoding.extract or may_have_pairs(document):
        [contents] = contents_of(Block([record]), [0], matched.decoding)
        [document] = field_documents(contents, [0])
    text = b""
    if decoded.kind is Kind.TEXT:
        text = decoded.data
    is_cut = max(len(document), len(text)) > _LARGEST_WHOLE
    if len(document) > _LARGEST_WHOLE:
        document = json.dumps(_cut_down(_parsed(document), 0)).encode()
    place, stream = matched.first_row + row, matched.block.stream
    return _encode(
        SampledRecord(
            record.timestamp_ms, place, stream, record.headers, document, text[:_LARGEST_WHOLE], is_cut
        )
    )


def sampled_records(reservoir: Reservoir) -> list[SampledRecord]:
    return [_decode(packed) for _, packed in reservoir.kept]


def _parsed(document: bytes) -> Any:
    """Returns a document's value, or None if it has a number or a depth that Python cannot hold."""
    with suppress(*REFUSALS):
        return msgspec.json.decode(document)
    with suppress(*REFUSALS):  # msgspec refuses half a surrogate pair
        return json.loads(document, parse_float=lambda text: text if math.isinf(float(text)) else float(text))
    return None


def _cut_down(value: Any, depth: int) -> Any:
    most = 0
    if depth < _DEEPEST:
        most = _MOST_PARTS
    if isinstance(value, dict):
        return {key: _cut_down(part, depth + 1) for key, part in islice(value.items(), most)}
    if isinstance(value, list):
        return [_cut_down(part, depth + 1) for part in value[:most]]
    if isinstance(value, str):
        return value[:_LONGEST_STRING]
    return value


class Sides(Struct):
    matches: Reservoir
    rest: Reservoir


class Sample(Query[Sides]):
    """Samples up to `most` matches, and as many of the records in `window` that do not match.

    If it knows roughly how many there will be on each side, it decodes few records that it will not keep.
    """

    reach = Reach.ALL
    rest_seconds = 0.5

    def __init__(self, most: int, window: Window, expected: tuple[int, int] = (0, 0)) -> None:
        self._most = most
        self._window = window
        self._thresholds = [min(most * _SLACK / max(count, 1), 1.0) for count in expected]

    def answer(self, blocks: Iterable[MatchedBlock]) -> Sides:
        sides = Sides(*(Reservoir(self._most, _MOST_BYTES, threshold) for threshold in self._thresholds))
        for matched in blocks:
            sides.matches.add(matched, matched.rows, _sampled)
            if len(matched.rows) < len(matched.block):
                rest = without(rows_within(self._window, matched.block), matched.rows)
                sides.rest.add(matched, rest, _sampled)
        return sides

    def merge(self, total: Sides, part: Sides) -> Sides:
        total.matches.merge(part.matches)
        total.rest.merge(part.rest)
        # Later jobs get the query as it is now, and so decode no record that would only be thrown away.
        self._thresholds = [total.matches.threshold, total.rest.threshold]
        return total
