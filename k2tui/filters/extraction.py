"""`--extract [FIELD~]REGEX`: each named group of a regular expression becomes a top-level field.

It reads what `Contents` holds, which is already decoded and masked.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from json.encoder import encode_basestring
from typing import NamedTuple

from k2tui.capture.block import Block
from k2tui.capture.visible import names_a_secret, visible_fields
from k2tui.decoding.documents import loose_parts, one_or_list, untyped_json, value_text, without_colour
from k2tui.decoding.key_values import PairLists
from k2tui.decoding.kinds import Json
from k2tui.errors import FilterError, SearchError
from k2tui.filters.contents import Contents, contents_of
from k2tui.filters.fields import FIELD, Field
from k2tui.filters.paths import elements, elements_or_itself, found_values, header_values
from k2tui.filters.prefilter import Rows
from k2tui.filters.regex import (
    MAX_UNROLLED,
    TimedSearch,
    compiled,
    group_names,
    unrolled_size,
    with_alternative,
)
from k2tui.model import Decoding, Masking, Record

MAX_EXTRACTIONS = 20
MAX_LENGTH = 5000  # characters of one

_FIELD_FIRST = re.compile(rf"({FIELD})~", re.DOTALL)
_EXAMPLE = r"For example: took (?P<ms>\d+) ms, or path~^/users/(?P<user>\w+)"

_Place = tuple[int, int]  # a row, and one of its events
_Groups = dict[str, list[str]]  # the values of each named group


class Extraction(NamedTuple):
    field: Field | None  # None for the whole content
    source: str  # the regular expression

    @staticmethod
    def parse(text: str) -> "Extraction":
        """Raises FilterError, at a position in `text`."""
        if len(text) > MAX_LENGTH:
            raise FilterError(f"An extraction is limited to {MAX_LENGTH:,} characters.", position=MAX_LENGTH)
        field, start = None, 0
        if named := _FIELD_FIRST.match(text):
            field, start = Field.parse(named[1]), named.end()
        source = text[start:]
        if unrolled_size(source) > MAX_UNROLLED:
            message = f"With its repeats written out, the expression passes {MAX_UNROLLED:,} characters."
            raise FilterError(message, "Use * in place of a count.", position=start)
        try:
            pattern = compiled(source)
        except FilterError as error:
            raise FilterError(error.message, error.advice, position=start + error.position) from None
        if not pattern.groupindex:
            raise FilterError("The regular expression has no named group.", _EXAMPLE, position=start)
        return Extraction(field, source)


@lru_cache(maxsize=8)
def parse_extractions(texts: tuple[str, ...]) -> list[Extraction]:
    """Raises FilterError."""
    if len(texts) > MAX_EXTRACTIONS:
        raise FilterError(f"There can be at most {MAX_EXTRACTIONS} extractions.", "One can have many groups.")
    return list(map(Extraction.parse, texts))


@lru_cache(maxsize=8)
def extracted_names(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the names of the fields. It compiles nothing, so it is safe on a received file's texts."""
    names = (name for text in texts[:MAX_EXTRACTIONS] for name in group_names(text[:MAX_LENGTH]))
    return tuple(dict.fromkeys(names))


def is_extracted(field: Field, decoding: Decoding) -> bool:
    """Whether the extractions may give `field` a value. A path that starts at the events may lead to any."""
    if not (decoding.extract and field.path):
        return False
    return not isinstance(field.path[0], str) or field.path[0] in extracted_names(decoding.extract)


def field_documents(contents: Contents, rows: Rows, lists: PairLists = PairLists.DROPPED) -> list[bytes]:
    """Returns all the fields of each row as valid JSON, or b"" if it has none. Several events are a list.

    Raises SearchError if an extraction is not valid, or takes too long.
    """
    documents = contents.keyed_documents(rows, lists)
    if not contents.decoding.extract:
        return documents
    events = {row: _events(document) for row, document in zip(rows, documents, strict=True)}
    found = _extracted(contents, events)
    members = _as_members(found.values(), contents.decoding.masking)
    extended: dict[int, list[bytes]] = {}
    for (row, index), added in zip(found, members, strict=True):
        if row not in extended:
            extended[row] = list(events[row])
        extended[row][index] = _with_members(events[row][index], added)
    return [
        _joined(extended[row], document) if row in extended else document
        for row, document in zip(rows, documents, strict=True)
    ]


def try_extractions(record: Record, decoding: Decoding, seconds: float) -> dict[str, list[str]]:
    """Returns the values that each group finds in a visible record.

    Raises SearchError if an extraction is not valid, or takes over `seconds` of processor time.
    """
    [contents] = contents_of(Block([record]), [0], decoding)
    [document] = contents.keyed_documents([0], PairLists.KEPT)
    found = _extracted(contents, {0: _events(document)}, seconds)
    values: dict[str, list[str]] = {}
    for members in _as_members(found.values(), decoding.masking):
        for name, value in loose_parts(members, b"{"):
            values.setdefault(str(name), []).extend(_value_texts(value))
    return values


def with_pseudonyms_allowed(source: str, masking: Masking | None) -> str:
    """Returns an expression whose secret groups also take the pseudonym that masking left in their place."""
    names = [name for name in group_names(source) if names_a_secret(name, masking)]
    if not names:
        return source
    from k2tui.masking.pseudonyms import PSEUDONYM

    return with_alternative(source, names, PSEUDONYM.pattern.decode())


def texts_by_row(field: Field | None, contents: Contents) -> Iterator[tuple[int, str]]:
    """Yields each text that an extraction from `field` searches, with its row."""
    documents = contents.keyed_documents(contents.rows, PairLists.KEPT)
    events = {row: _events(document) for row, document in zip(contents.rows, documents, strict=True)}
    for (row, _), texts in _texts(field, contents, events).items():
        for text in texts:
            yield row, text


def _extracted(
    contents: Contents, events: dict[int, list[bytes]], seconds: float | None = None
) -> dict[_Place, _Groups]:
    try:
        extractions = parse_extractions(contents.decoding.extract)
    except FilterError as error:  # it came from a file
        advice = "Replace it with --extract, or with “extract fields” in the app's palette."
        raise SearchError(f"The saved extraction cannot be used. {error.message}", advice) from None
    found: dict[_Place, _Groups] = {}
    for extraction in extractions:
        texts = _texts(extraction.field, contents, events)
        source = with_pseudonyms_allowed(extraction.source, contents.decoding.masking)
        search = TimedSearch(source, seconds)
        for place, own_texts in texts.items():
            if groups := _groups(search, own_texts):
                found[place] = found.get(place, {}) | groups
    return found


def _events(document: bytes) -> list[bytes]:
    """Returns the objects of a list that holds only objects. Any other document is one event."""
    if document.lstrip().startswith(b"["):
        events = list(map(bytes, elements(document.lstrip())))
        if events and all(event.startswith(b"{") for event in events):
            return events
    return [document]


def _joined(events: list[bytes], original: bytes) -> bytes:
    if len(events) == 1 and _events(original) == [original]:
        return events[0]
    return b"[%b]" % b",".join(events)


def _texts(
    field: Field | None, contents: Contents, events: dict[int, list[bytes]]
) -> dict[_Place, list[str]]:
    """Returns the texts to search. Events that lack `field` share their record's, such as a header."""
    if field is None:
        return {
            (row, index): [text]
            for row, held in events.items()
            for index, text in enumerate(_event_texts(contents, row, held))
        }
    several = [(row, index) for row, held in events.items() if len(held) > 1 for index in range(len(held))]
    apart = Contents.of_json([events[row][index] for row, index in several], typed=True)
    texts = {several[place]: own for place, own in _field_texts(field, apart, apart.rows).items()}
    done = {row for row, _ in texts}
    rest = [row for row in events if row not in done]
    for row, shared in _field_texts(field, contents, rest).items():
        texts |= {(row, index): shared for index in range(len(events[row]))}
    return texts


def _content_text(contents: Contents, row: int) -> str:
    text = contents.text(row)
    if "\x1b" in text:
        return without_colour(contents.column[row]).decode(errors="surrogateescape")
    return text


def _event_texts(contents: Contents, row: int, events: list[bytes]) -> list[str]:
    if len(events) == 1:
        return [_content_text(contents, row)]
    if contents.is_text(row):
        lines = [line.rstrip("\r") for line in _content_text(contents, row).split("\n") if line.strip()]
        if len(lines) == len(events):
            return lines
    return list(map(value_text, events))


def _field_texts(field: Field, contents: Contents, rows: Rows) -> dict[int, list[str]]:
    texts: dict[int, list[str]] = {}
    if not rows:
        return texts
    if field.name is not None:
        for name in contents.block.spellings(field.name):
            for row, text in zip(*header_values(name, contents.block, rows), strict=True):
                texts.setdefault(row, []).append(text)
    for holders, values, _ in found_values(field, contents, rows):
        for row, value in zip(holders, values, strict=True):
            texts.setdefault(row, []).extend(_value_texts(value))
    return texts


def _value_texts(value: Json) -> list[str]:
    return [value_text(bytes(element)) for element in elements_or_itself(bytes(value))]


def _groups(search: TimedSearch, texts: Sequence[str]) -> _Groups:
    """Takes the first match in each text. A group that took no part in it has no value."""
    groups: _Groups = {}
    for text in texts:
        for name, value in search.named_groups(text).items():
            if value is not None:
                groups.setdefault(name, []).append(value)
    return groups


def _as_members(found: Iterable[_Groups], masking: Masking | None) -> list[bytes]:
    """Returns a JSON object for each. A value is masked if its new name says so, as any other field's is."""
    objects = list(map(_as_object, found))
    if masking is None:
        return objects
    return visible_fields(objects, masking)


def _as_object(groups: _Groups) -> bytes:
    members = []
    for name, values in groups.items():
        value = one_or_list(list(map(untyped_json, values)))
        members.append(f"{encode_basestring(name)}:{value}")
    return f"{{{','.join(members)}}}".encode(errors="backslashreplace")


def _with_members(event: bytes, added: bytes) -> bytes:
    """The added members come last, so that they hide any of the same name."""
    event = event.strip()
    if not event.startswith(b"{") or not event[1:-1].strip():
        return added
    return b"%b,%b" % (event[:-1], added[1:])
