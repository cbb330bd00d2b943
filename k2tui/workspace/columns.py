"""Chooses a stream's automatic columns: the headers and fields that say what a record is."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from k2tui.filters import Field
from k2tui.filters.fields import path_keys
from k2tui.model import DEAD_LETTER_PREFIX, ID_HEADER
from k2tui.query import FieldList, SeenField

_LEAST_SHARE = 0.3
_DEAD_LETTER_HEADERS = [DEAD_LETTER_PREFIX + name for name in ("error", "attempts", "source-timestamp-ms")]
_UNTELLING_HEADERS = (ID_HEADER, "content-type", "content-encoding")
# A change record also holds what its subject was before, which does not say what happened.
_FORMER_WORDS = ("before", "old", "previous", "prev", "prior")
_SPAN_IDS = ("spanId", "span_id")
_MOST_EXTRACTED = 4
_MOST_NESTED = 2


class _Role(NamedTuple):
    names: re.Pattern[str]  # of a field's last key, as words
    may_have_many_values: bool = False
    must_vary: bool = False  # it is not worth a column while all records have the same value


_KIND = _Role(re.compile(r"(.* )?(event|event name|type|kind)|action|operation|op"))
_MESSAGE = _Role(re.compile(r"message|msg|subject|body"), may_have_many_values=True)
# One column for each, in this order.
_ROLES = (
    _KIND,
    _Role(re.compile(r"(log )?(level|severity|severity text)|levelname|lvl")),
    _Role(re.compile(r"(.* )?(status|status code)|state|outcome")),
    _Role(re.compile(r"table|collection|service name|script name|program"), must_vary=True),
    _Role(re.compile(r"(.* )?(http|request) method|method"), must_vary=True),
    _Role(re.compile(r"(.* )?(path|route)|(.*request )?(url|uri)|endpoint"), may_have_many_values=True),
    _MESSAGE,
)


def automatic_columns(listed: FieldList, most: int, extracted: Sequence[str] = ()) -> list[Field]:
    """Returns the extracted fields, one for each role that most records fill, and others up to `most`."""
    headers = {seen.header for seen in listed.fields}
    if dead_letter := [Field.header(name) for name in _DEAD_LETTER_HEADERS if name in headers]:
        return dead_letter
    own = [Field.json([name]) for name in extracted[:_MOST_EXTRACTED]]
    usual = [seen for seen in listed.fields if _is_usual(seen) and seen.field not in own]
    if listed.is_mostly_text:  # the content's own column shows the message, and has more room
        usual = [seen for seen in usual if seen.field != Field.json(["message"])]
    usual.sort(key=_preference)
    chosen = _for_roles(usual)
    if any(seen.field.label in _SPAN_IDS for seen in usual):  # a span's name says what was done
        chosen[:0] = [seen for seen in usual if seen.field == Field.json(["name"])]
    others = [seen for seen in usual if not seen.varied and seen not in chosen]
    chosen += [seen for seen in others if seen.header][: max(most - len(chosen), 0)]
    if not (chosen or own):  # a nested field is seldom in the part of the content that a line has room for
        chosen = [seen for seen in others if len(seen.field.path or ()) > 1 and _varies(seen)][:_MOST_NESTED]
    return [*own, *(seen.field for seen in chosen)]


def summary_fields(columns: Sequence[Field]) -> list[Field]:
    """Returns the first of a stream's columns, which say what a record is where streams are mixed."""
    is_dead_letter = bool(columns) and columns[0] == Field.header(_DEAD_LETTER_HEADERS[0])
    return list(columns[: 1 if is_dead_letter else 2])


def _is_usual(seen: SeenField) -> bool:
    is_in_a_list = not all(isinstance(step, str) for step in seen.field.path or ())
    return seen.share >= _LEAST_SHARE and seen.header not in _UNTELLING_HEADERS and not is_in_a_list


def _for_roles(usual: list[SeenField]) -> list[SeenField]:
    chosen: dict[_Role, SeenField] = {}
    for role in _ROLES:
        if fitting := [seen for seen in usual if _fits(role, seen)]:
            chosen[role] = fitting[0]
    kind = chosen.get(_KIND)
    # A header that says what a record is stays, since the next record may well be of another kind.
    if kind and not (kind.header or _varies(kind)) and any(map(_varies, chosen.values())):
        del chosen[_KIND]
    return list(chosen.values())


def _fits(role: _Role, seen: SeenField) -> bool:
    if seen.varied and not role.may_have_many_values:
        return False
    if role.must_vary and not _varies(seen):
        return False
    if role is _MESSAGE and "string" not in seen.types:
        return False
    keys = path_keys(seen.field.path) or [seen.header or ""]
    names = [_split_words(keys[-1])]
    if names == ["code"]:  # as in a span's `status.code`
        names.append(_split_words(" ".join(keys[-2:])))
    return any(map(role.names.fullmatch, names))


def _varies(seen: SeenField) -> bool:
    return len(seen.values) > 1 or seen.varied


def _preference(seen: SeenField) -> tuple[bool, bool, bool, int, float]:
    """Sorts first the fields that are current, vary, are near the top and are common.

    A status says more than an `outcome`, which in Workers' logs is "ok" for an HTTP 500 too.
    """
    path = seen.field.path or ()
    is_former = any(_split_words(str(key)).partition(" ")[0] in _FORMER_WORDS for key in path)
    is_outcome = seen.field.last_key.lower() == "outcome"
    return is_former, not _varies(seen), is_outcome, len(path), -round(seen.share, 1)


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+", name)).lower()
