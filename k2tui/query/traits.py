"""Lists the traits that explain.py ranks, each with the sampled records that have it.

A trait is something that a filter can say of a record: a value, a range, a word, a type and so on.
"""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, IntEnum, StrEnum, auto
from heapq import nlargest
from itertools import chain, compress
from typing import NamedTuple, TypeVar

from k2tui.decoding.documents import NUMBER
from k2tui.filters import Field, Filter, ast, function_term, term
from k2tui.filters.editing import spelled_text, spelled_value
from k2tui.filters.prefilter import Needle, exactly
from k2tui.filters.regex import TimedSearch
from k2tui.filters.templates import MASK, pattern_of
from k2tui.query import drift
from k2tui.query.field_names import are_related, named_fields
from k2tui.query.sample import SampledRecord
from k2tui.query.sampled_fields import LONGEST_VALUE, SampledField, sampled_fields, value_keys
from k2tui.query.significance import CUTS, Contrast, RangeSearch, least_score
from k2tui.query.symptoms import SymptomJudge
from k2tui.units import duration_ns

T = TypeVar("T")

FEWEST_MATCHES = 3
MOST_FIELDS = 1000

_MOST_VALUES = 30  # traits from the values that a field has most often among the matches
_LARGEST_SET = 20
_LONGEST_IN_SET = 100
_PROBE = 100  # records from each side that show what kind of field one is
_DRIFT_PROBE = 300  # and that show whether it follows the time
_WORD_PROBE = 2000  # and that show which words of text are worth counting
_LARGEST_EXACT_FLOAT = 2**53
_WORD = re.compile(r"(?<![^\W_])[a-z]{3,40}(?![^\W_])")
_CONTENT = Field.json(())
_STREAM = Field.header("stream:")  # no header has this name
_TYPE_WORDS = {"null": "null", "array": "a list", "object": "an object"}


class TraitForm(IntEnum):
    """Among traits that tell the same, the first of these is the plainest."""

    PRESENCE = auto()
    VALUE = auto()
    TYPE = auto()
    RANGE = auto()
    SET = auto()
    WORD = auto()
    PATTERN = auto()
    COMBINATION = auto()


class TraitRole(IntEnum):
    """What a trait is likely to be. Findings come in this order."""

    CAUSE = auto()
    TIME = auto()  # short-lived values, which may only say when the matches came
    SYMPTOM = auto()


class Omission(StrEnum):
    """Why a field was not compared, in words that follow its name."""

    IN_FILTER = "in the filter"
    FOLLOWS_TIME = "changing with time alone"
    TOO_MANY = f"past the limit of {MOST_FIELDS:,} fields"


class Trait(NamedTuple):
    filter: str
    words: str
    fields: tuple[Field, ...]
    form: TraitForm
    matches: int  # a bit for each sampled match that has it
    rest: int
    contrast: Contrast
    role: TraitRole = TraitRole.CAUSE


class _Turnover(Enum):
    """How long a field's values last."""

    LASTING = auto()
    UNKNOWN = auto()  # few of them recur in the sample
    BRIEF = auto()


class _Measures(NamedTuple):
    """The number that each of a field's texts stands for, if it has one."""

    by_text: dict[str, float]
    unit: str  # "ms" for durations


class TraitSearch:
    """Finds the traits of a sample. Its rows number the matches first and then the rest, each by time."""

    def __init__(self, matches: list[SampledRecord], rest: list[SampledRecord], wanted: Filter) -> None:
        self.fewest = max(FEWEST_MATCHES, len(matches) // 100)  # matches that a common value must have
        self.trials = 0  # all that were tried, of which chance will favour some
        self.compared = 0  # headers and fields
        self.has_text = any(record.text for record in chain(matches, rest))
        self.left_out: dict[Field, Omission] = {}
        self._records = [*sorted(matches, key=_time_order), *sorted(rest, key=_time_order)]
        self._matches, self._rest = len(matches), len(rest)
        self._compares_times = not wanted.conditions
        self._filter_text = wanted.text.lower()
        terms = [condition for condition, _ in ast.terms(wanted.conditions)]
        self._named = list(named_fields(wanted.conditions))
        self._text_tests = list(_text_tests(terms))
        self._names_streams = any(isinstance(condition, ast.InStream) for condition in terms)
        self._symptoms = SymptomJudge(wanted.text, self._named)

    def traits(self) -> list[Trait]:
        fields = sampled_fields(self._records, min(self.fewest, self._rest // 100))
        labels = Counter(field.label.lower() for field in fields)
        traits = [*self._stream_traits(), *self._text_traits()]
        for field in sorted(fields, key=lambda field: len(field.path or ())):
            if self._is_in_filter(fields[field]):
                if fields[field].texts:  # what an object holds is named instead
                    self.left_out[field] = Omission.IN_FILTER
            elif self.compared >= MOST_FIELDS:
                self.left_out[field] = Omission.TOO_MANY
            else:
                # A bare name means a header and a field alike.
                if labels[field.label.lower()] == 1:
                    name = field.shortest()
                else:
                    name = field
                parent = fields.get(Field.json((field.path or ())[:-1]))
                traits += self._shape_traits(fields[field], name, parent)
                traits += self._scalar_traits(fields[field], name)
                self.compared += field not in self.left_out
        return traits

    # What the filter says already

    def _is_in_filter(self, sampled: SampledField) -> bool:
        """Whether the filter names the field, or its text is to be found there."""
        if any(are_related(sampled.field, named) for named in self._named):
            return True
        if not self._text_tests:
            return False
        for side in self._probes(sampled.rows, sampled.texts):
            texts = [*side, *(f"{sampled.field.last_key}={text}" for text in side)]
            if sum(map(self._is_sought, texts)) * 10 > len(texts):
                return True
        return False

    def _is_sought(self, text: str) -> bool:
        return any(is_in(text[:10_000]) for is_in in self._text_tests)

    # Traits of the whole record

    def _stream_traits(self) -> Iterator[Trait]:
        if self._names_streams:
            return
        streams = [record.stream for record in self._records]
        for name, rows in self._groups(range(len(streams)), streams).items():
            if len(rows) < len(streams):
                text = f"stream:{spelled_value(name)}"
                yield self._trait(text, f"the stream is {name}", _STREAM, TraitForm.VALUE, rows)

    def _text_traits(self) -> Iterator[Trait]:
        """Yields the words of plain text that are in none of its fields, and the patterns of its lines."""
        records = self._records
        rows = [row for row, record in enumerate(records) if record.text]
        if not rows or _CONTENT in self._named:
            return
        texts = [(record.text or record.document).decode(errors="replace") for record in records]
        lowered = [text.lower() for text in texts]
        for word in self._telling_words(rows, lowered):
            if word not in self._filter_text and not self._is_sought(word):
                holders = (row for row, text in enumerate(lowered) if word in text)
                yield self._trait(f".~{word}", f'the text has "{word}"', _CONTENT, TraitForm.WORD, holders)
        # A line with many fields is told better by those than by its pattern.
        plain = [row for row in rows if records[row].document.count(b'":') <= 2]
        if self._symptoms.is_about_outcome:
            role = TraitRole.SYMPTOM
        else:
            role = TraitRole.CAUSE
        for trait in self._pattern_traits(plain, [texts[row] for row in plain], _CONTENT, _CONTENT):
            if not self._is_sought(trait.filter):
                yield trait._replace(role=role)

    def _telling_words(self, rows: list[int], lowered: list[str]) -> list[str]:
        def count_words(side: Sequence[int]) -> Counter[str]:
            words = (_words_outside_fields(lowered[row], self._records[row].document) for row in side)
            return Counter(chain.from_iterable(words))

        match_rows, rest_rows = self._probes(rows, rows, _WORD_PROBE)
        in_matches, in_rest = count_words(match_rows), count_words(rest_rows)
        words = sorted(in_matches | in_rest)
        self.trials += len(words)
        return nlargest(
            _MOST_VALUES,
            words,
            key=lambda word: Contrast(in_matches[word], len(match_rows), in_rest[word], len(rest_rows)).rank,
        )

    # Traits of one field. `name` is how a filter will spell it.

    def _shape_traits(
        self, sampled: SampledField, name: Field, parent: SampledField | None
    ) -> Iterator[Trait]:
        field, label, present = sampled.field, sampled.field.label, sampled.present_rows
        # A field that is there whenever its parent is would only repeat the parent's finding.
        if parent is None or present != parent.rows_with_objects:
            yield from self._presence_traits(
                field, name, present, f"{label} is present", f"{label} is absent"
            )
        if sampled.rows_with_elements and sampled.rows_with_elements != present:
            elements = Field.json((*(field.path or ()), None))
            yield from self._presence_traits(
                field,
                elements,
                sampled.rows_with_elements,
                f"{label} has elements",
                f"{label} has no elements",
            )
        if len(sampled.rows_by_type) > 1:
            self.trials += len(sampled.rows_by_type)
            for kind, rows in sampled.rows_by_type.items():
                words = f"{label} is {_TYPE_WORDS.get(kind, f'a {kind}')}"
                yield self._trait(function_term("type", name, kind), words, field, TraitForm.TYPE, rows)

    def _presence_traits(
        self, field: Field, name: Field, present: set[int], words: str, opposite_words: str
    ) -> Iterator[Trait]:
        if absent := set(range(len(self._records))) - present:
            self.trials += 2
            yield self._trait(term(name, None), words, field, TraitForm.PRESENCE, present)
            yield self._trait(f"not {term(name, None)}", opposite_words, field, TraitForm.PRESENCE, absent)

    def _scalar_traits(self, sampled: SampledField, name: Field) -> list[Trait]:
        field = sampled.field
        if not sampled.texts:
            return []
        timed = self._timed_values(sampled)
        if drift.is_clock(timed):
            self.left_out[field] = Omission.FOLLOWS_TIME
            return []
        measures = _measures(sampled, list(chain(*self._probes(sampled.rows, sampled.texts))))
        turnover = self._turnover(sampled, timed, measures)
        traits = list(self._value_traits(sampled, name, turnover))
        if not measures:
            distinct = set(sampled.texts)
            if len(distinct) > _MOST_VALUES or max(map(len, distinct)) > LONGEST_VALUE:
                traits += self._pattern_traits(sampled.rows, sampled.texts, field, name)
        elif turnover is not _Turnover.BRIEF:
            traits += self._range_traits(sampled, name, measures)
        if turnover is _Turnover.BRIEF and not traits:
            self.left_out[field] = Omission.FOLLOWS_TIME
        if measures and self._symptoms.is_time_taken(field, has_unit=bool(measures.unit)):
            return [trait._replace(role=TraitRole.SYMPTOM) for trait in traits]
        return traits

    def _timed_values(self, sampled: SampledField) -> list[drift.TimedValue]:
        timed = []
        for place in chain(*self._probes(sampled.rows, range(len(sampled.rows)), _DRIFT_PROBE)):
            record = self._records[sampled.rows[place]]
            timed.append(
                drift.TimedValue(record.stream, record.timestamp_ms, record.row, sampled.texts[place])
            )
        return sorted(timed)

    def _turnover(
        self, sampled: SampledField, timed: list[drift.TimedValue], measures: _Measures | None
    ) -> _Turnover:
        if measures:
            numbers = [
                (value, measures.by_text[value.text]) for value in timed if value.text in measures.by_text
            ]
            if drift.counts_up(numbers):
                return _Turnover.BRIEF
        in_rest = sampled.texts[bisect_left(sampled.rows, self._matches) :]
        if drift.rotates(in_rest):
            return _Turnover.BRIEF
        if len(set(in_rest)) * 2 > len(in_rest):
            return _Turnover.UNKNOWN
        return _Turnover.LASTING

    def _value_traits(self, sampled: SampledField, name: Field, turnover: _Turnover) -> Iterator[Trait]:
        """Yields single values, and the set of those that are each far commoner among the matches."""
        # A value that may be short-lived, such as a session's id, must have a good part of the matches.
        fewest = 0
        if self._compares_times and turnover is not _Turnover.LASTING:
            fewest = self._matches // 2 + 1
        elif turnover is _Turnover.BRIEF:
            fewest = self._matches // 4
        field = sampled.field
        for keys, spell in value_keys(sampled):
            common: dict[str, list[int]] = {}
            least = least_score(len(set(keys)))
            for key, rows in self._groups(sampled.rows, keys).items():
                value = spell(key)
                trait = self._trait(
                    f"{name}={value}", f"{field.label} is {value}", field, TraitForm.VALUE, rows
                )
                if trait.contrast.hits >= fewest:
                    yield trait
                is_common = trait.contrast.match_share >= 2 * trait.contrast.rest_share
                if is_common and trait.contrast.score > least and len(value) <= _LONGEST_IN_SET:
                    common[value] = rows
            is_only_time = turnover is _Turnover.BRIEF and self._compares_times
            if 1 < len(common) <= _LARGEST_SET and not is_only_time:
                trait = self._set_trait(field, name, common)
                if turnover is _Turnover.BRIEF:
                    trait = trait._replace(role=max(trait.role, TraitRole.TIME))
                if trait.contrast.hits >= fewest:
                    yield trait

    def _set_trait(self, field: Field, name: Field, rows_by_value: dict[str, list[int]]) -> Trait:
        values = sorted(rows_by_value, key=lambda value: (len(value), value))  # so 9 is before 10
        text = f"{name} in ({', '.join(values)})"
        words = f"{field.label} is {', '.join(values[:-1])} or {values[-1]}"
        return self._trait(text, words, field, TraitForm.SET, chain.from_iterable(rows_by_value.values()))

    def _pattern_traits(
        self, rows: list[int], texts: list[str], field: Field, name: Field
    ) -> Iterator[Trait]:
        probe = list(map(pattern_of, chain(*self._probes(rows, texts))))
        if not 1 < len(set(probe)) < len(probe) * 0.8:
            return
        patterns = {text: pattern_of(text) for text in set(texts)}
        if field == _CONTENT:
            label = "the text"
        else:
            label = field.label
        for pattern, holders in self._groups(rows, list(map(patterns.__getitem__, texts))).items():
            is_a_value = MASK not in pattern and pattern in patterns and len(pattern) <= LONGEST_VALUE
            if field == _CONTENT or not is_a_value:
                words = f"{label} looks like {spelled_text(pattern)}"
                yield self._trait(
                    function_term("pattern", name, pattern), words, field, TraitForm.PATTERN, holders
                )

    def _range_traits(self, sampled: SampledField, name: Field, measures: _Measures) -> Iterator[Trait]:
        numbers = map(measures.by_text.get, sampled.texts)
        pairs = [
            (row, number) for row, number in zip(sampled.rows, numbers, strict=True) if number is not None
        ]
        if len(measures.by_text) <= 2 or max(map(abs, measures.by_text.values())) >= _LARGEST_EXACT_FLOAT:
            return
        by_row = dict(pairs)
        has_several = len(by_row) < len(pairs)
        if has_several:  # then two bounds might be met by different elements, so only the largest is tried
            by_row = dict(sorted(pairs))
        in_matches = sorted(number for row, number in by_row.items() if row < self._matches)
        in_rest = sorted(number for row, number in by_row.items() if row >= self._matches)
        self.trials += CUTS**2
        low, high = RangeSearch(in_matches, self._matches, in_rest, self._rest).best(only_above=has_several)
        terms, limits = [], []
        if math.isfinite(low):
            terms.append(f"{name}>={_bound_text(low, measures.unit)}")
            limits.append(f"at least {_bound_text(low, measures.unit)}")
        if math.isfinite(high):
            terms.append(f"{name}<{_bound_text(high, measures.unit)}")
            limits.append(f"under {_bound_text(high, measures.unit)}")
        if terms:
            rows = (row for row, number in by_row.items() if low <= number < high)
            words = f"{sampled.field.label} is {' and '.join(limits)}"
            yield self._trait(" ".join(terms), words, sampled.field, TraitForm.RANGE, rows)

    # Counting

    def _probes(
        self, rows: Sequence[int], values: Sequence[T], most: int = _PROBE
    ) -> tuple[Sequence[T], Sequence[T]]:
        """Returns up to `most` evenly spaced values from the matches, and as many from the rest."""
        split = bisect_left(rows, self._matches)
        match_step = split // most + 1
        rest_step = (len(rows) - split) // most + 1
        return values[:split:match_step], values[split::rest_step]

    def _groups(self, rows: Sequence[int], keys: Sequence[str | None]) -> dict[str, list[int]]:
        """Returns all the rows of each key that the matches have often, or have less often than expected."""
        split = bisect_left(rows, self._matches)
        in_matches, in_rest = Counter(keys[:split]), Counter(keys[split:])
        del in_matches[None], in_rest[None]
        chosen = [key for key, count in in_matches.most_common(_MOST_VALUES) if count >= self.fewest]
        common_in_rest = [key for key, count in in_rest.items() if count * 100 >= self._rest]
        self.trials += len(in_matches.keys() | common_in_rest)
        for key in common_in_rest:
            expected = in_rest[key] * self._matches / self._rest
            if expected >= FEWEST_MATCHES and in_matches[key] < 0.75 * expected:
                chosen.append(key)
        groups: dict[str, list[int]] = {key: [] for key in chosen if key is not None}
        if groups:
            for row, key in compress(zip(rows, keys, strict=True), map(groups.__contains__, keys)):
                groups[key or ""].append(row)
        return groups

    def _trait(self, text: str, words: str, field: Field, form: TraitForm, rows: Iterable[int]) -> Trait:
        digits = bytearray(b"0" * len(self._records))
        one = ord("1")
        for row in rows:
            digits[row] = one
        matches, rest = int(digits[: self._matches], 2), int(digits[self._matches :], 2)
        contrast = Contrast(matches.bit_count(), self._matches, rest.bit_count(), self._rest)
        if self._symptoms.is_outcome(field, text):
            role = TraitRole.SYMPTOM
        else:
            role = TraitRole.CAUSE
        return Trait(text, words, (field,), form, matches, rest, contrast, role)


def _time_order(record: SampledRecord) -> tuple[int, int]:
    return record.timestamp_ms, record.row


def _text_tests(terms: Iterable[ast.Term]) -> Iterator[Callable[[str], bool]]:
    for condition in terms:
        if isinstance(condition, ast.Regex):
            yield TimedSearch(condition.source)
        elif isinstance(condition, ast.Text | ast.Grep):
            yield Needle.typed(condition.text).is_in
        elif isinstance(condition, ast.Holds):
            yield from (exactly(value).is_in for value in condition.values)


def _words_outside_fields(lowered: str, document: bytes) -> set[str]:
    in_fields = document.decode(errors="replace").lower()
    return {word for word in _WORD.findall(lowered[:2000]) if word not in in_fields}


def _measures(sampled: SampledField, probe: list[str]) -> _Measures | None:
    """Returns None unless most of the values are numbers, or most are durations."""
    for read, unit in ((_number, ""), (_milliseconds, "ms")):
        if sum(read(text) is not None for text in probe) * 2 > len(probe):
            distinct = set(sampled.texts)
            if not unit and all(sampled.are_text) and _are_versions(distinct):
                return None
            numbers = {text: read(text) for text in distinct}
            return _Measures({text: number for text, number in numbers.items() if number is not None}, unit)
    return None


def _are_versions(texts: set[str]) -> bool:
    """Whether text that looks like decimals is more likely versions, in which 2.10 comes after 2.9.

    Amounts have a fixed number of decimals, or else many values and no zero at the end.
    """
    fractions = [text.partition(".")[2] for text in texts if "." in text]
    if len(set(map(len, fractions))) < 2:
        return False
    has_padding = any(len(fraction) > 1 and fraction.endswith("0") for fraction in fractions)
    return has_padding or len(texts) <= _MOST_VALUES


def _number(text: str) -> float | None:
    if NUMBER.fullmatch(text):
        return float(text)
    return None


def _milliseconds(text: str) -> float | None:
    length = duration_ns(text)
    if length is None:
        return None
    return float(length / 10**6)


def _bound_text(number: float, unit: str) -> str:
    if not unit:
        return str(number).removesuffix(".0")
    if number >= 1000:
        number, unit = number / 1000, "s"
    return f"{number:.9f}".rstrip("0").rstrip(".") + unit
