"""Lists the traits that explain.py ranks, each with the sampled records that have it.

A trait is something that a filter can say of a record: a value, a range, a word, a type and so on.
"""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import IntEnum, auto
from heapq import nlargest
from itertools import chain, compress
from typing import Any, NamedTuple

from k2tui.decoding.documents import NUMBER
from k2tui.filters import Field, Filter, ast, function_term, term
from k2tui.filters.editing import spelled_value
from k2tui.filters.fields import path_keys, snake_case
from k2tui.filters.prefilter import Needle
from k2tui.filters.regex import TimedSearch
from k2tui.filters.templates import MASK, pattern_of
from k2tui.filters.values import NULL_STRING, flattened
from k2tui.model import Window
from k2tui.query.sample import SampledRecord, parsed
from k2tui.query.significance import CUTS, RangeSearch, g_statistic
from k2tui.units import duration_ns, instant_ns

FEWEST_MATCHES = 3
TYPE_NAMES = {str: "string", bool: "boolean", type(None): "null", dict: "object", list: "array"}
TYPE_NAMES |= {int: "number", float: "number"}

_MOST_FIELDS = 400
_DEEPEST = 12
_LONGEST_VALUE = 200
_MOST_VALUES = 30  # traits from one field's values
_PROBE = 100  # records from each side that show what kind of field one is
_WORD_PROBE = 2000  # and that show which words of text are worth counting
_WORD = re.compile(r"(?<![^\W_])[a-z]{3,40}(?![^\W_])")
_ID_NAME = re.compile(
    r"(?:\A|_)(?:ids?|uuid|guid|key|token|seq|sequence|offset|nonce|hash|ray|session|trace|span|traceparent)\Z"
)
_TIME_NAME = re.compile(r"\A(?:ts|time|timestamp|date|day|hour|minute|week|month)\Z|_at\Z|timestamp")
_OUTCOME_NAME = re.compile(
    r"(?:\A|_)(?:level|lvl|severity|status|errors?|err|exception|stack|stacktrace|traceback|message|msg"
    r"|outcome|result|success|ok|failed|failure|reason)(?:_|\Z)"
)
_DURATION_NAME = re.compile(r"latency|duration|elapsed|took|response_time")
_OUTCOME_VALUE = re.compile(r"fail|error|exception|timeout|declined|rejected", re.IGNORECASE)


class _Column(NamedTuple):
    """One field's values, each beside its row. As in a filter, lists are passed through."""

    field: Field
    rows: list[int]
    values: list[Any]
    parent_rows: frozenset[int] = frozenset()


def _columns(records: list[SampledRecord], is_common: Callable[[int], bool]) -> Iterator[_Column]:
    """Yields the headers, and then the fields level by level, of which enough records have a value."""
    headers = [{name.lower(): value for name, value in each.headers.items()} for each in records]
    documents = [parsed(each.document) if each.document else None for each in records]
    rows = list(range(len(records)))
    for name, held, values in _members(rows, headers, is_common):
        yield _Column(Field.header(name), held, values)
    level = [_Column(Field.json(()), rows, documents)]
    for _ in range(_DEEPEST):
        level = [
            _Column(Field.json((*(parent.field.path or ()), key)), held, values, around)
            for parent in level
            for around in [frozenset(parent.rows if parent.field.path else ())]
            for key, held, values in _members(*_elements(parent.rows, parent.values), is_common)
        ][:_MOST_FIELDS]
        yield from level


def _elements(rows: list[int], values: list[Any]) -> tuple[list[int], list[Any]]:
    """Puts its elements in the place of each list."""
    if list not in set(map(type, values)):
        return rows, values
    return flattened(rows, [value if type(value) is list else [value] for value in values])


def _members(
    rows: list[int], values: list[Any], is_common: Callable[[int], bool]
) -> Iterator[tuple[str, list[int], list[Any]]]:
    """Yields each common key of the objects, with the rows that have it, still rising, and its values."""
    are_objects = [type(value) is dict for value in values]
    rows, objects = list(compress(rows, are_objects)), list(compress(values, are_objects))
    for key, count in Counter(chain.from_iterable(objects)).most_common(_MOST_FIELDS):
        if is_common(count) and len(key) <= _LONGEST_VALUE:
            held = (
                rows
                if count == len(rows)
                else [row for row, each in zip(rows, objects, strict=True) if key in each]
            )
            yield key, held, [each[key] for each in objects if key in each]


def _free_words(text: str, document: bytes) -> set[str]:
    in_fields = document.decode(errors="replace").lower()
    return {word for word in _WORD.findall(text[:2000].lower()) if word not in in_fields}


def field_keys(field: Field) -> list[str]:
    """Returns the field's keys in lower case, with `a.b` as two whether it is a path or one name."""
    keys = [field.name or ""] if field.path is None else path_keys(field.path)
    return [part for key in keys for part in key.lower().split(".")]


def are_related(first: Field, second: Field) -> bool:
    """Whether they have one name, or one lies inside the other."""
    ours, theirs = field_keys(first), field_keys(second)
    return ours[: len(theirs)] == theirs[: len(ours)] if ours and theirs else ours == theirs


def _equality_text(value: Any) -> str | None:
    """Returns the text that `=` takes for a value, the same for 7, 7.0 and "7"; None if it has none."""
    if value is None:
        return "null"
    if type(value) is not str:
        return None if type(value) in (dict, list) else str(value).lower().removesuffix(".0")
    if len(value) > _LONGEST_VALUE:
        return None
    if value == "null":
        return NULL_STRING
    return value.rstrip("0").rstrip(".") if _is_decimal(value) else value


def _is_decimal(text: str) -> bool:
    return "." in text and "e" not in text.lower() and NUMBER.fullmatch(text) is not None


def _number(value: Any) -> float | None:
    is_number = type(value) in (int, float) or (type(value) is str and NUMBER.fullmatch(value))
    return float(value) if is_number and len(str(value)) < 40 and math.isfinite(float(value)) else None


def _milliseconds(value: Any) -> float | None:
    length = duration_ns(value) if type(value) is str else None
    return None if length is None else float(length) / 1e6


class TraitForm(IntEnum):
    """Among traits that tell the same, the first of these is the plainest."""

    PRESENCE = auto()
    VALUE = auto()
    TYPE = auto()
    RANGE = auto()
    WORD = auto()
    PATTERN = auto()
    COMBINATION = auto()


class Trait(NamedTuple):
    filter: str
    fields: tuple[Field, ...]
    form: TraitForm
    matches: int  # a bit for each sampled match
    rest: int
    score: float
    is_symptom: bool = False


class TraitSearch:
    """Tries the traits of a sample. Its rows number the matches first, and then the rest."""

    def __init__(self, matches: list[SampledRecord], rest: list[SampledRecord], wanted: Filter) -> None:
        self._records = [*matches, *rest]
        self._matches, self._rest = len(matches), len(rest)
        self.fewest = max(FEWEST_MATCHES, len(matches) // 100)  # matches that a value must have
        self.trials = 0  # all that were tried, of which chance will favour some
        self._has_window = wanted.window != Window()
        said = [each for each, _ in ast.terms(wanted.conditions)]
        self._named = [
            Field.header(each.name) if isinstance(each, ast.ExactHeader) else each.field
            for each in said
            if isinstance(each, ast.Comparison | ast.Element | ast.ExactHeader)
        ]
        for element in (
            each for each in said if isinstance(each, ast.Element) and not field_keys(each.field)
        ):
            self._named += [each.field for each, _ in ast.terms([element.part]) if hasattr(each, "field")]
        self._sought: list[Callable[[str], bool]] = [
            TimedSearch(each.source) if isinstance(each, ast.Regex) else Needle.typed(each.text).is_in
            for each in said
            if isinstance(each, ast.Text | ast.Grep | ast.Regex)
        ]
        self._filter_text = wanted.text.lower()
        self._names_streams = any(isinstance(each, ast.InStream) for each in said)
        names = "_".join(snake_case(each.label) for each in self._named)
        self._is_about_outcome = bool(_OUTCOME_NAME.search(names) or _OUTCOME_VALUE.search(wanted.text))

    def traits(self) -> list[Trait]:
        columns = list(_columns(self._records, lambda count: count >= min(self.fewest, self._rest // 100)))
        labels = Counter(each.field.label.lower() for each in columns)
        traits = [*self._stream_traits(), *self._text_traits()]
        for column in columns:
            if not self._is_in_filter(column):
                # A bare name means a header and a field alike.
                name = column.field.shortest() if labels[column.field.label.lower()] == 1 else column.field
                traits += self._traits(column, name)
        return traits

    def _is_in_filter(self, column: _Column) -> bool:
        """Whether the filter names the field, or its text is to be found there."""
        if any(are_related(column.field, each) for each in self._named):
            return True
        for side in self._probes(column.rows, column.values) if self._sought else ():
            texts = [f"{column.field.last_key}={value}" for value in side if type(value) is not dict]
            texts += [str(value) for value in side if type(value) is not dict]
            if sum(map(self._is_sought, texts)) * 10 > len(texts):
                return True
        return False

    def _probes(self, rows: list[int], values: list[Any], most: int = _PROBE) -> tuple[list[Any], list[Any]]:
        """Returns a few values from the matches, and a few from the rest."""
        split = bisect_left(rows, self._matches)
        return values[: split : split // most + 1], values[split :: (len(rows) - split) // most + 1]

    def _stream_traits(self) -> Iterator[Trait]:
        streams = [each.stream for each in self._records]
        for name, rows in self._groups(list(range(len(streams))), streams) if not self._names_streams else ():
            yield self._trait(f"stream:{spelled_value(name)}", Field.header("stream:"), TraitForm.VALUE, rows)

    def _text_traits(self) -> Iterator[Trait]:
        """Yields the words of plain text that are in none of its fields, and the patterns of its lines."""
        records, whole = self._records, Field.json(())
        rows = [row for row, each in enumerate(records) if each.text]
        if not rows or whole in self._named:
            return
        texts = [(each.text or each.document).decode(errors="replace") for each in records]
        sides = self._probes(rows, rows, _WORD_PROBE)
        ours, theirs = (
            Counter(chain.from_iterable(_free_words(texts[row], records[row].document) for row in side))
            for side in sides
        )
        self.trials += len(ours)
        sizes = [max(len(side), 1) for side in sides]
        words = nlargest(
            _MOST_VALUES,
            sorted(ours),
            key=lambda word: g_statistic(ours[word], sizes[0], theirs[word], sizes[1]),
        )
        lowered = [text.lower() for text in texts]
        for word in words:
            if word not in self._filter_text and not self._is_sought(word):
                held = (row for row, text in enumerate(lowered) if word in text)
                yield self._trait(f".~{word}", whole, TraitForm.WORD, held)
        # A line with many fields is told better by those than by its pattern.
        plain = [row for row in rows if records[row].document.count(b'":') <= 2]
        for trait in self._pattern_traits(plain, [texts[row] for row in plain], whole, whole):
            if not self._is_sought(trait.filter):
                yield trait

    def _is_sought(self, text: str) -> bool:
        return any(is_in(text[:10_000]) for is_in in self._sought)

    def _traits(self, column: _Column, name: Field) -> Iterator[Trait]:
        field, present = column.field, frozenset(column.rows)
        if present != column.parent_rows and len(present) < len(self._records):
            self.trials += 2
            absent = (row for row in range(len(self._records)) if row not in present)
            yield self._trait(term(name, None), field, TraitForm.PRESENCE, present)
            yield self._trait(f"not {term(name, None)}", field, TraitForm.PRESENCE, absent)
        if len({TYPE_NAMES[each] for each in set(map(type, column.values))}) > 1:
            for kind, rows in self._groups(column.rows, [TYPE_NAMES[type(each)] for each in column.values]):
                yield self._trait(function_term("type", name, kind), field, TraitForm.TYPE, rows)
        rows, values = _elements(column.rows, column.values)
        if dict in (types := set(map(type, values))) or list in types:
            are_scalars = [type(value) not in (dict, list) for value in values]
            rows, values = list(compress(rows, are_scalars)), list(compress(values, are_scalars))
        if values:
            yield from self._scalar_traits(rows, values, field, name)

    def _scalar_traits(
        self, rows: list[int], values: list[Any], field: Field, name: Field
    ) -> Iterator[Trait]:
        probe = list(chain(*self._probes(rows, values)))
        is_varied = len(set(probe)) * 2 > len(probe)
        is_id = bool(_ID_NAME.search(snake_case(field.label)))
        is_time = sum(instant_ns(str(each)[:50]) is not None for each in probe) * 2 > len(probe)
        if is_time or (self._has_window and _TIME_NAME.search(snake_case(field.label))):
            return  # it would only say when
        # One value of an id, such as a session's, is a finding only if it has a good part of the matches.
        fewest = self._matches // (2 if self._has_window else 4) if is_id or is_varied else 0
        # As a key, True would be taken for 1.
        typed = list(zip(map(type, values), values, strict=True)) if bool in map(type, probe) else values
        distinct = dict(zip(typed, values, strict=True))
        texts = {key: _equality_text(value) for key, value in distinct.items()}
        for text, held in self._groups(rows, list(map(texts.__getitem__, typed)), fewest):
            yield self._trait(term(name, text), field, TraitForm.VALUE, held)
        for read, unit in ((_number, ""), (_milliseconds, "ms")) if len(texts) > 2 and not is_id else ():
            if sum(read(each) is not None for each in probe) * 2 > len(probe):
                numbers = {key: read(value) for key, value in distinct.items()}
                yield from self._range_traits(rows, list(map(numbers.__getitem__, typed)), field, name, unit)
                return
        if len(texts) > _MOST_VALUES:
            yield from self._pattern_traits(rows, values, field, name)

    def _pattern_traits(
        self, rows: list[int], values: list[Any], field: Field, name: Field
    ) -> Iterator[Trait]:
        probe = [pattern_of(each) for each in chain(*self._probes(rows, values)) if type(each) is str]
        if 1 < len(set(probe)) < len(probe) * 0.8:
            patterns = {each: pattern_of(each) for each in set(values) if type(each) is str}
            for pattern, held in self._groups(rows, list(map(patterns.get, values))):
                if MASK in pattern or field.path == ():  # else it is a value
                    yield self._trait(function_term("pattern", name, pattern), field, TraitForm.PATTERN, held)

    def _groups(
        self, rows: list[int], keys: Sequence[Hashable], fewest: int = 0
    ) -> Iterable[tuple[Any, list[int]]]:
        """Returns the keys that are commonest among the matches, each with all of its rows."""
        counts = Counter(keys[: bisect_left(rows, self._matches)])
        self.trials += len(counts)
        groups: dict[Hashable, list[int]] = {
            key: []
            for key, count in counts.most_common(_MOST_VALUES)
            if key is not None and count >= max(fewest, self.fewest)
        }
        if groups:
            for row, key in compress(zip(rows, keys, strict=True), map(groups.__contains__, keys)):
                groups[key].append(row)
        return groups.items()

    def _range_traits(
        self, rows: list[int], numbers: list[float | None], field: Field, name: Field, unit: str
    ) -> Iterator[Trait]:
        pairs = [(row, number) for row, number in zip(rows, numbers, strict=True) if number is not None]
        by_row = dict(pairs)
        has_several = len(by_row) < len(pairs)
        if has_several:  # then two bounds might be met by different elements, so only the largest is tried
            by_row = dict(sorted(pairs))
        if self._counts_up(by_row):
            return
        ours = sorted(number for row, number in by_row.items() if row < self._matches)
        theirs = sorted(number for row, number in by_row.items() if row >= self._matches)
        self.trials += CUTS**2
        if len(ours) >= self.fewest:
            low, high = RangeSearch(ours, self._matches, theirs, self._rest).best(only_above=has_several)
            ends = [(">=", low), ("<", high)]
            terms = [f"{name}{sign}{_bound_text(end, unit)}" for sign, end in ends if math.isfinite(end)]
            if text := " ".join(terms):
                held = (row for row, number in by_row.items() if low <= number < high)
                yield self._trait(text, field, TraitForm.RANGE, held)

    def _counts_up(self, numbers: dict[int, float]) -> bool:
        """Whether they rise with time as a counter does, whose range would only say when."""
        rows = list(numbers)[:: len(numbers) // 1000 + 1]
        records = self._records
        rows.sort(key=lambda row: (records[row].stream, records[row].timestamp_ms, records[row].row))
        lag = len(rows) // 20 + 1
        rises = [
            numbers[later] > numbers[row]
            for row, later in zip(rows, rows[lag:], strict=False)
            if records[row].stream == records[later].stream
        ]
        return len(rises) > 10 and sum(rises) >= 0.95 * len(rises)

    def _trait(self, text: str, field: Field, form: TraitForm, rows: Iterable[int]) -> Trait:
        digits = bytearray(b"0" * len(self._records))
        for row in rows:
            digits[row] = 0x31  # "1"
        matches, rest = int(digits[: self._matches], 2), int(digits[self._matches :], 2)
        score = g_statistic(matches.bit_count(), self._matches, rest.bit_count(), self._rest)
        is_outcome = (
            (field.path == () and form is TraitForm.PATTERN)
            or _OUTCOME_NAME.search(snake_case(field.label))
            or _OUTCOME_VALUE.search(text)
            or (form is TraitForm.RANGE and _DURATION_NAME.search(snake_case(field.label)))
        )
        return Trait(text, (field,), form, matches, rest, score, self._is_about_outcome and bool(is_outcome))


def _bound_text(number: float, unit: str) -> str:
    if unit and number >= 1000:
        number, unit = number / 1000, "s"
    return f"{number:.9f}".rstrip("0").rstrip(".") + unit if unit else str(number).removesuffix(".0")
