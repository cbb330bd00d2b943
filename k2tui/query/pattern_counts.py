"""Counts records by pattern and by time, in bounded memory.

When there are too many patterns, large families of them are counted as one from then on. If that does not
make room, the rarer half is dropped.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from k2tui.filters.templates import ANY_WORD
from k2tui.query.pattern_families import FEWEST_WORDS, family_finder, may_overlap, pattern_families

MOST_PATTERNS = 20_000
LONGEST_EXAMPLE = 1000

_LONGEST_PATTERN = 2000  # a longer one could not go into a filter
_MOST_CHARACTERS = 8_000_000
_MOST_FAMILIES = 100  # each is tried on every new pattern
_FAMILY_SAMPLE = 2000  # of the newest patterns
_BUCKETS = 256  # a history has between half this many and this many

Sighting = tuple[str, int, str]  # a value's pattern, its record's time, and the value


class PatternGroup(Struct, array_like=True, gc=False):
    first_ms: int
    example: str
    buckets: dict[int, int]  # records by `timestamp >> shift`
    count: int = 0

    def include(self, other: "PatternGroup") -> None:
        if other.first_ms < self.first_ms:
            self.first_ms, self.example = other.first_ms, other.example
        self.count += other.count
        for bucket, count in other.buckets.copy().items():  # a copy, as another thread may be counting
            self.buckets[bucket] = self.buckets.get(bucket, 0) + count

    def copy(self) -> "PatternGroup":
        return replace(self, buckets=self.buckets.copy())


class PatternCounts(Struct):
    groups: dict[str, PatternGroup] = {}
    pending: list[Sighting] = []  # not yet in `groups`
    families: tuple[str, ...] = ()  # patterns with ANY_WORD, under which their members are counted
    shift: int = 0
    span: tuple[int, int] | None = None  # the times of the first and the last record
    records: int = 0
    without: int = 0
    unsearched: int = 0
    ungrouped: int = 0
    characters: int = 0
    drops: int = 0  # how often the rarer half was dropped

    def add(self, sightings: Sequence[Sighting]) -> None:
        patterns, stamps, texts = zip(*sightings, strict=True)
        self._cover(min(stamps), max(stamps))
        # A worker sends a list far more quickly than a group for each record.
        are_mostly_different = len(set(patterns)) * 2 > len(patterns)
        has_room = len(self.pending) < MOST_PATTERNS and max(map(len, texts)) <= LONGEST_EXAMPLE
        if are_mostly_different and has_room:
            self.pending += sightings
        else:
            self._count(sightings)

    def merge(self, other: "PatternCounts") -> None:
        self.records += other.records
        self.without += other.without
        self.unsearched += other.unsearched
        self.ungrouped += other.ungrouped
        if other.span is None:
            return
        self._coarsen(other.shift)
        self._cover(*other.span)
        other._coarsen(self.shift)
        for family in other.families:
            self._adopt(family)
        for pattern, group in other.groups.items():
            self._include(pattern, group)
        self._count(other.pending)

    def snapshot(self) -> "PatternCounts":
        """Returns a copy for another thread to list. Its patterns stay the same, but its counts may grow."""
        return replace(self, groups=self.groups.copy(), pending=self.pending.copy())

    def final_groups(self) -> dict[str, PatternGroup]:
        """Returns the groups with every family joined. With many thousands, that takes 0.1 s or more."""
        pending, self.pending = self.pending, []
        self._count(pending)
        groups = self.groups.copy()
        for family in pattern_families(groups.keys() - self.families):
            if not any(may_overlap(family.pattern, adopted) for adopted in self.families):
                first, *others = map(groups.pop, family.members)
                joined = groups[family.pattern] = first.copy()
                for group in others:
                    joined.include(group)
        return groups

    def _count(self, sightings: Iterable[Sighting]) -> None:
        groups, shift = self.groups, self.shift
        family_of = family_finder(self.families)
        for pattern, stamp, text in sightings:
            group = groups.get(pattern)
            if group is None and self.families:
                pattern = family_of(pattern) or pattern
                group = groups.get(pattern)
            bucket = stamp >> shift
            if group is None:
                self._insert(pattern, PatternGroup(stamp, text[:LONGEST_EXAMPLE], {bucket: 1}, 1))
                continue
            group.count += 1
            group.buckets[bucket] = group.buckets.get(bucket, 0) + 1
            if stamp < group.first_ms:
                group.first_ms, group.example = stamp, text[:LONGEST_EXAMPLE]
        while self._is_full():
            self._make_room()

    def _include(self, pattern: str, group: PatternGroup) -> None:
        if ANY_WORD not in pattern:
            pattern = family_finder(self.families)(pattern) or pattern
        elif pattern not in self.families:  # it could not be adopted
            self.ungrouped += group.count
            return
        if pattern in self.groups:
            self.groups[pattern].include(group)
        else:
            self._insert(pattern, group.copy())

    def _insert(self, pattern: str, group: PatternGroup) -> None:
        if len(pattern) > _LONGEST_PATTERN:
            self.ungrouped += group.count
        else:
            self.groups[pattern] = group
            self.characters += len(pattern) + len(group.example)

    def _is_full(self) -> bool:
        return len(self.groups) > MOST_PATTERNS or self.characters > _MOST_CHARACTERS

    def _make_room(self) -> None:
        # Looking for families is slow, so it is done ever less often: after 0, 1, 2, 4... drops.
        if self.drops.bit_count() <= 1:
            newest = set(islice(reversed(self.groups), _FAMILY_SAMPLE)).difference(self.families)
            for family in pattern_families(newest):
                if len(family.members) >= FEWEST_WORDS:
                    self._adopt(family.pattern)
        if self._is_full():
            self._drop_rarer_half()

    def _adopt(self, family: str) -> None:
        """Counts the family's members under it from now on, unless some could be another family's."""
        if len(self.families) == _MOST_FAMILIES or any(may_overlap(family, other) for other in self.families):
            return
        self.families += (family,)
        for member in list(filter(family_finder((family,)), self.groups)):
            group = self.groups.pop(member)
            self.characters -= len(member) + len(group.example)
            self._include(family, group)

    def _drop_rarer_half(self) -> None:
        counts = {pattern: group.count for pattern, group in self.groups.items()}
        commoner = sorted(counts, key=counts.__getitem__, reverse=True)[: len(counts) // 2]
        self.groups = {pattern: self.groups[pattern] for pattern in commoner}
        self.ungrouped += sum(counts.values()) - sum(map(counts.__getitem__, commoner))
        examples = map(attrgetter("example"), self.groups.values())
        self.characters = sum(map(len, commoner)) + sum(map(len, examples))
        self.drops += 1

    def _cover(self, first: int, last: int) -> None:
        if self.span:
            first, last = min(first, self.span[0]), max(last, self.span[1])
        self.span = first, last
        self._coarsen(((last - first) // _BUCKETS).bit_length())

    def _coarsen(self, shift: int) -> None:
        """Widens the buckets. It makes new groups, since a snapshot shares the old ones."""
        if shift <= self.shift:
            return
        for pattern, group in self.groups.items():
            buckets: dict[int, int] = {}
            for bucket, count in group.buckets.items():
                wider = bucket >> (shift - self.shift)
                buckets[wider] = buckets.get(wider, 0) + count
            self.groups[pattern] = replace(group, buckets=buckets)
        self.shift = shift
