"""The query that lists the headers and fields in some records: their types, share, values and times."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, islice
from types import NoneType
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct, field

from k2tui.capture import NO_TIME, Block
from k2tui.decoding.documents import REFUSALS, each_or_else
from k2tui.filters import Contents, Field, contents_of
from k2tui.filters.values import flattened
from k2tui.query.base import MatchedBlock, Query, time_span

MOST_FIELDS = 500
MOST_VALUES = 50

_LONGEST_VALUE = 200  # or key
_DEEPEST = 12
_WHOLE_ROWS = 1000  # a sample has all of so many rows; then some of each block, and then of fewer blocks
_ROWS_A_BLOCK = 32
_USUAL_BYTES = 300  # a smaller record costs about as much
_THINNING_BYTES, _THINNEST = 8_000_000, 32

# A header's name in lower case, or a JSON path in which None is any element of a list.
_Name = str | tuple[str | None, ...]


class _Number(str):
    """A number as it was written."""

    __slots__ = ()


TYPE_NAMES = {str: "string", bool: "boolean", NoneType: "null", dict: "object", list: "array"}
TYPE_NAMES |= dict.fromkeys((int, float, _Number), "number")
_CONTAINERS = {"object", "array"}
_load = msgspec.json.Decoder(float_hook=_Number).decode
_load_odd = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number).decode


class SeenField(Struct, frozen=True):
    field: Field
    header: str | None  # its name, if it is a header
    share: float  # of the records, those that have it; 0 for a header seen outside the sample
    values: tuple[str, ...]  # the commonest first
    varied: bool  # it has more values than these
    types: tuple[str, ...] = ("string",)  # JSON's names for them, the commonest first
    first_ms: int | None = None  # when it was first seen, if those records have a time
    last_ms: int | None = None


class FieldList(Struct, frozen=True):
    fields: tuple[SeenField, ...] = ()  # headers first
    sampled: int = 0  # the records that were looked at
    crowded: bool = False  # there are more than MOST_FIELDS, and the rarest are left out
    unsearched: int = 0  # records whose content could not be fully decoded

    @property
    def seen(self) -> Mapping[Field, Sequence[str]]:
        return {each.field: each.values for each in self.fields}


class _Sightings(Struct, gc=False):
    """What has been seen of one header or field."""

    records: float = 0  # an estimate, in a sample
    types: Counter[str] = field(default_factory=Counter)
    values: dict[str, int] = {}
    varied: bool = False
    span: tuple[int, ...] = ()  # its first time and its last

    def add_values(self, counts: Iterable[tuple[str, int]]) -> None:
        for value, count in counts:
            if value in self.values:
                self.values[value] += count
            elif len(self.values) < MOST_VALUES and len(value) <= _LONGEST_VALUE:
                self.values[value] = count
            else:
                self.varied = True


class FieldCounts:
    """The answer to Fields."""

    def __init__(self) -> None:
        self.fields: dict[_Name, _Sightings] = defaultdict(_Sightings)
        self.sampled = self.unsearched = 0
        self._records = 0.0  # for which those that were sampled stand
        self._crowded = False

    def add(self, block: Block, rows: Sequence[int], parts: Iterable[Contents], weight: float = 1) -> None:
        """Counts each of `rows`, whose contents are `parts`, as `weight` records."""
        self.sampled += len(rows)
        self._records += len(rows) * weight
        self.add_headers(block, rows, weight)
        for contents in parts:
            self.unsearched += len(contents.unsearched())
            documents = contents.documents(contents.rows)
            values = each_or_else(_load, _load_slowly, list(filter(None, documents)))
            self._add_columns(_columns((), list(compress(contents.rows, documents)), values), block, weight)

    def add_headers(self, block: Block, rows: Sequence[int], weight: float) -> None:
        members = _members(rows, [block.headers[row] for row in rows])
        self._add_columns(((name.lower(), str, *column) for name, column in members.items()), block, weight)

    def merge(self, other: "FieldCounts") -> None:
        self.sampled += other.sampled
        self.unsearched += other.unsearched
        self._records += other._records
        self._crowded |= other._crowded
        for name, theirs in other.fields.items():
            ours = self.fields[name]
            ours.records += theirs.records
            ours.types.update(theirs.types)
            ours.varied |= theirs.varied
            ours.add_values(theirs.values.items())
            ours.span = time_span([*ours.span, *theirs.span])
        self._forget_rarest()

    def listing(self) -> FieldList:
        """Returns the fields. An object or a list is left out if what it holds is listed."""
        parents = {name[:-1] for name in self.fields if isinstance(name, tuple)}
        names = [
            name
            for name, each in self.fields.items()
            if name not in parents or each.types.keys() - _CONTAINERS
        ]
        kept = self._commonest(names, MOST_FIELDS)
        kept.sort(key=lambda name: isinstance(name, tuple))
        crowded = self._crowded or len(kept) < len(names)
        return FieldList(tuple(map(self._seen, kept)), self.sampled, crowded, self.unsearched)

    def _seen(self, name: _Name) -> SeenField:
        seen = self.fields[name]
        return SeenField(
            Field.header(name) if isinstance(name, str) else Field.json(name),
            name if isinstance(name, str) else None,
            min(seen.records / (self._records or 1), 1),
            tuple(sorted(seen.values, key=seen.values.__getitem__, reverse=True)),
            seen.varied,
            tuple(kind for kind, _ in seen.types.most_common()),
            *seen.span,
        )

    def _add_columns(self, columns: Iterable["_Column"], block: Block, weight: float) -> None:
        holders: dict[_Name, set[int]] = defaultdict(set)
        for name, kind, rows, values in columns:
            holders[name].update(rows)
            seen = self.fields[name]
            seen.types[TYPE_NAMES[kind]] += len(values)
            if kind not in (dict, list) and not (seen.varied and len(seen.values) == MOST_VALUES):
                counts = Counter(values).most_common(MOST_VALUES + 1)
                seen.add_values((_text(value), count) for value, count in counts)
        for name, held in holders.items():
            is_whole = len(held) == len(block) and NO_TIME not in block.span
            times = block.span if is_whole else map(block.timestamps.__getitem__, held)
            seen = self.fields[name]
            seen.span = time_span([*seen.span, *times])
            seen.records += len(held) * weight
        self._forget_rarest()

    def _forget_rarest(self) -> None:
        """Bounds the memory that keys such as ids would take."""
        if len(self.fields) > 4 * MOST_FIELDS:
            kept = self._commonest(list(self.fields), 2 * MOST_FIELDS)
            self.fields = defaultdict(_Sightings, {name: self.fields[name] for name in kept})
            self._crowded = True

    def _commonest(self, names: list[_Name], most: int) -> list[_Name]:
        kept = set(sorted(names, key=lambda name: -self.fields[name].records)[:most])
        return [name for name in names if name in kept]


# Values of one type at one place, each beside its row. A row comes once for each element of a list.
_Column = tuple[_Name, type, Sequence[int], Sequence[Any]]


def _columns(path: tuple[str | None, ...], rows: Sequence[int], values: Sequence[Any]) -> Iterator[_Column]:
    """Walks many documents together, a place at a time, which leaves most of the work to built-in loops."""
    types = list(map(type, values))
    for kind in dict.fromkeys(types) if len(path) <= _DEEPEST else ():
        its_rows, its_values = rows, values
        if types.count(kind) < len(types):
            chosen = [each is kind for each in types]
            its_rows, its_values = list(compress(rows, chosen)), list(compress(values, chosen))
        if path:
            yield path, kind, its_rows, its_values
        if kind is dict:
            for key, column in _members(its_rows, its_values).items():
                if len(key) <= _LONGEST_VALUE:
                    yield from _columns((*path, key), *column)
        elif kind is list:
            holders, elements = flattened(its_rows, its_values)
            # A filter reaches the fields of several events with no [] before them.
            are_events = not path and not any(isinstance(each, list) for each in elements)
            are_events = are_events and any(isinstance(each, dict) for each in elements)
            yield from _columns(path if are_events else (*path, None), holders, elements)


def _members(
    rows: Sequence[int], objects: Sequence[dict[str, Any]]
) -> dict[str, tuple[list[int], list[Any]]]:
    """Returns, for each key, the rows that have it and its values. Objects of one shape go together."""
    shapes: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for place, keys in enumerate(map(tuple, objects)):
        shapes[keys].append(place)
    members: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for keys, places in shapes.items():
        its_rows = [rows[place] for place in places]
        columns = zip(*[objects[place].values() for place in places], strict=True)
        for key, column in zip(keys, columns, strict=True):
            members[key][0].extend(its_rows)
            members[key][1].extend(column)
    return members


def _load_slowly(document: bytes) -> Any:
    try:
        return _load_odd(document.decode())
    except REFUSALS:
        return None


def _text(value: Any) -> str:
    return str.__str__(value) if isinstance(value, str) else json.dumps(value)


class Fields(Query[FieldCounts]):
    """Looks at every match, so its shares and times are exact."""

    reads_fields = True
    rest_seconds = 0.5

    def answer(self, blocks: Iterable[MatchedBlock]) -> FieldCounts:
        counts = FieldCounts()
        for block, rows, decoding, *_ in blocks:
            counts.add(block, rows, contents_of(block, rows, decoding))
        return counts

    def merge(self, total: FieldCounts, part: FieldCounts) -> FieldCounts:
        total.merge(part)
        return total


class SampledFields(Fields):
    """Samples cheaply enough to be always on. It misses no header, and its shares are estimates.

    A growing capture is sampled ever more thinly, so later records are given more weight.
    """

    reads_fields = False

    def answer(self, blocks: Iterable[MatchedBlock]) -> FieldCounts:
        counts = FieldCounts()
        for block, rows, decoding, first_row, *_ in blocks:
            bytes_before = first_row * max(sum(block.content_column.sizes) // len(block), _USUAL_BYTES)
            thinning = min(1 + bytes_before // _THINNING_BYTES, _THINNEST)
            if crc32(b"%d" % first_row) % thinning == 0:
                sample = rows[:: 1 if first_row < _WHOLE_ROWS else len(rows) // _ROWS_A_BLOCK | 1]
                # Each part decodes to a few megabytes, and compressed records may come to very many.
                parts = list(islice(contents_of(block, sample, decoding), 2))
                sample = sorted(row for part in parts for row in part.rows)
                counts.add(block, sample, parts, thinning * len(rows) / len(sample))
            if len(counts.fields) < MOST_FIELDS and {*map(str.lower, block.header_names)} - {*counts.fields}:
                counts.add_headers(block, rows, 0)
        return counts
