"""Chooses a stream's automatic columns: the headers and fields that say what a record is."""

import re
from collections.abc import Sequence

from k2tui.filters import Field
from k2tui.model import DEAD_LETTER_PREFIX, ID_HEADER
from k2tui.query import SeenField

_LEAST_SHARE = 0.3
_DEAD_LETTER_HEADERS = [DEAD_LETTER_PREFIX + name for name in ("error", "attempts", "source-timestamp-ms")]
_UNTELLING_HEADERS = (ID_HEADER, "content-type", "content-encoding")
# A change record also holds what its subject was before, which does not say what happened.
_FORMER_WORDS = ("before", "old", "previous", "prev", "prior")
# One column for each role, in this order: the names that it goes by, and whether it may have many values.
_ROLES = (
    (re.compile(r"(.* )?(event|event name|type|kind)|action|operation|op"), False),
    (re.compile(r"(log )?(level|severity|severity text)|levelname|lvl"), False),
    (re.compile(r"(.* )?(status|status code)|state|outcome"), False),
    (re.compile(r"(.* )?(path|route)|(request )?(url|uri)|endpoint"), True),
    (re.compile(r"message|msg|subject"), True),
)


def automatic_columns(fields: Sequence[SeenField], most: int) -> list[Field]:
    """Returns a column for each role that most records fill, and up to `most` with other telling headers."""
    headers = {each.header for each in fields}
    if dead_letter := [Field.header(name) for name in _DEAD_LETTER_HEADERS if name in headers]:
        return dead_letter
    usual = [
        each
        for each in fields
        if each.share >= _LEAST_SHARE
        and each.header not in _UNTELLING_HEADERS
        and all(isinstance(step, str) for step in each.field.path or ())  # not in a list
    ]
    usual.sort(key=_preference)
    chosen: list[SeenField] = []
    for names, may_vary in _ROLES:
        fitting = (each for each in usual if names.fullmatch(_words(each)) and (may_vary or not each.varied))
        chosen += [each for each in [next(fitting, None)] if each]
    others = [each for each in usual if each.header and not each.varied and each not in chosen]
    return [each.field for each in (*chosen, *others[: max(most - len(chosen), 0)])]


def summary_fields(columns: Sequence[Field]) -> list[Field]:
    """Returns the first of a stream's columns, which say what a record is where streams are mixed."""
    is_dead_letter = bool(columns) and columns[0] == Field.header(_DEAD_LETTER_HEADERS[0])
    return list(columns[: 1 if is_dead_letter else 2])


def _preference(seen: SeenField) -> tuple[bool, bool, int, float]:
    """Sorts first the fields that are current, vary, are near the top and are common."""
    path = seen.field.path or ()
    is_former = any(_split_words(str(key)).partition(" ")[0] in _FORMER_WORDS for key in path)
    return is_former, len(seen.values) < 2, len(path), -round(seen.share, 1)


def _words(seen: SeenField) -> str:
    """The last part of the name, as words: `status code` for `response.statusCode`."""
    return _split_words(seen.header or str((seen.field.path or ("",))[-1]))


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+", name)).lower()
