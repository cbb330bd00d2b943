"""The query that lists the headers and fields in some records: their types, share, values and times."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from zlib import crc32

from msgspec import Struct, field

from k2tui.capture import NO_TIME, Block
from k2tui.filters import Contents, Field, contents_of, field_documents
from k2tui.query.base import MatchedBlock, Query, time_span
from k2tui.query.walker import CONTAINERS, FieldColumn, header_columns, json_columns, scalar_text

MOST_FIELDS = 500
MOST_VALUES = 50

_LONGEST_VALUE = 200
_WHOLE_ROWS = 1000  # the sample has all of the first so many rows
_ROWS_A_BLOCK = 32  # and about so many of each later block that it takes
_THINNING_BYTES = 8_000_000  # after each so many bytes, it skips one more block between those that it takes
_MOST_THINNING = 32
_LEAST_RECORD_BYTES = 300  # a smaller record takes about as long to sample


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
    is_mostly_text: bool = False

    @property
    def seen(self) -> Mapping[Field, Sequence[str]]:
        return {seen.field: seen.values for seen in self.fields}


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
        self.fields: dict[Field, _Sightings] = defaultdict(_Sightings)
        self.sampled = self.unsearched = self._texts = 0
        self._records = 0.0  # the number of records that the sampled ones represent
        self._crowded = False

    def add(self, block: Block, rows: Sequence[int], parts: Iterable[Contents], weight: float = 1) -> None:
        """Counts each of `rows`, whose contents are `parts`, as `weight` records."""
        self.sampled += len(rows)
        self._records += len(rows) * weight
        self.add_headers(block, rows, weight)
        for contents in parts:
            self.unsearched += len(contents.unsearched())
            self._texts += len(contents.text_rows(contents.rows))
            columns = json_columns(contents.rows, field_documents(contents, contents.rows))
            self._add_columns(columns, block, weight)

    def add_headers(self, block: Block, rows: Sequence[int], weight: float) -> None:
        headers = [block.headers[row] for row in rows]
        self._add_columns(header_columns(rows, headers), block, weight)

    def merge(self, other: "FieldCounts") -> None:
        self.sampled += other.sampled
        self.unsearched += other.unsearched
        self._texts += other._texts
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
        parents = {name.path[:-1] for name in self.fields if name.path}
        names = [
            name
            for name, seen in self.fields.items()
            if name.path not in parents or seen.types.keys() - CONTAINERS
        ]
        kept = self._commonest(names, MOST_FIELDS)
        kept.sort(key=lambda name: name.path is not None)
        crowded = self._crowded or len(kept) < len(names)
        is_mostly_text = self._texts * 2 > self.sampled
        return FieldList(tuple(map(self._seen, kept)), self.sampled, crowded, self.unsearched, is_mostly_text)

    def _seen(self, name: Field) -> SeenField:
        seen = self.fields[name]
        return SeenField(
            name,
            name.name,
            min(seen.records / (self._records or 1), 1),
            tuple(sorted(seen.values, key=seen.values.__getitem__, reverse=True)),
            seen.varied,
            tuple(kind for kind, _ in seen.types.most_common()),
            *seen.span,
        )

    def _add_columns(self, columns: Iterable[FieldColumn], block: Block, weight: float) -> None:
        holders: dict[Field, set[int]] = defaultdict(set)
        for column in columns:
            holders[column.field].update(column.rows)
            seen = self.fields[column.field]
            seen.types[column.type] += len(column.values)
            is_full = seen.varied and len(seen.values) == MOST_VALUES
            if column.type not in CONTAINERS and not is_full:
                counts = Counter(column.values).most_common(MOST_VALUES + 1)
                seen.add_values((scalar_text(value), count) for value, count in counts)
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

    def _commonest(self, names: list[Field], most: int) -> list[Field]:
        kept = set(sorted(names, key=lambda name: -self.fields[name].records)[:most])
        return [name for name in names if name in kept]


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
            thinning = _thinning(block, first_row)
            if crc32(b"%d" % first_row) % thinning == 0:
                sample = rows
                if first_row >= _WHOLE_ROWS:
                    # An odd step does not keep in time with records that alternate between two kinds.
                    step = len(rows) // _ROWS_A_BLOCK | 1
                    sample = rows[::step]
                # Each part decodes to a few megabytes, and compressed records may come to very many.
                parts = list(islice(contents_of(block, sample, decoding), 2))
                sample = sorted(row for part in parts for row in part.rows)
                counts.add(block, sample, parts, thinning * len(rows) / len(sample))
            has_new_header = any(
                Field.header(name.lower()) not in counts.fields for name in block.header_names
            )
            if has_new_header and len(counts.fields) < MOST_FIELDS:
                counts.add_headers(block, rows, 0)
        return counts


def _thinning(block: Block, first_row: int) -> int:
    """Returns N, where one block in N is sampled at this place in a capture."""
    record_bytes = max(sum(block.content_column.sizes) // len(block), _LEAST_RECORD_BYTES)
    return min(1 + first_row * record_bytes // _THINNING_BYTES, _MOST_THINNING)
