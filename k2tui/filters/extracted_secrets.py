"""Masks the text that `--extract` takes a secret from, so that a record does not show what its field hides.

`capture.masked` calls this last, on records whose other secrets are already masked.
"""

import json
import re
from collections.abc import Sequence

from msgspec.structs import replace

from k2tui.capture.block import Block
from k2tui.capture.visible import names_a_secret, visible_fields
from k2tui.decoding.documents import value_text, without_colour
from k2tui.decoding.kinds import is_meant_as_json
from k2tui.errors import FilterError, SearchError
from k2tui.filters.contents import contents_of
from k2tui.filters.extraction import extracted_names, parse_extractions, texts_by_row, with_pseudonyms_allowed
from k2tui.filters.regex import TimedSearch, group_names
from k2tui.masking.pseudonyms import PSEUDONYM
from k2tui.model import Decoding, Record

_SHORTEST_INSIDE_WORDS = 4  # a shorter secret is replaced only where it stands whole
_JSON_SCALAR = re.compile(rb'"(?:[^"\\]++|\\.)*+"|-?[0-9][-+.0-9eE]*+', re.DOTALL)
_AROUND_PSEUDONYMS = re.compile(f"({PSEUDONYM.pattern.decode()})")

_Pseudonyms = dict[str, str]  # by the secret that each stands for


def extracts_secrets(decoding: Decoding) -> bool:
    return any(names_a_secret(name, decoding.masking) for name in extracted_names(decoding.extract))


def without_extracted_secrets(records: Sequence[Record], decoding: Decoding) -> list[Record | None]:
    """Returns each record with those secrets masked, or None if it may still hold one."""
    try:
        found = _secrets(records, decoding)
        rewritten = [_rewritten(records[row], pseudonyms) for row, pseudonyms in found.items()]
        # A secret that is spelled otherwise in its record, as in a URL, has not been replaced.
        left = _secrets(rewritten, decoding, allows_pseudonyms=True)
    except FilterError:  # the extraction came from a file and cannot be used, so it takes nothing
        return list(records)
    except SearchError:
        return [None] * len(records)
    result: list[Record | None] = list(records)
    for place, row in enumerate(found):
        result[row] = None if place in left else rewritten[place]
    return result


def _secrets(
    records: Sequence[Record], decoding: Decoding, *, allows_pseudonyms: bool = False
) -> dict[int, _Pseudonyms]:
    """Returns, for each row that has any, the extracted values that masking would change."""
    assert decoding.masking
    taken = _taken_by_secret_groups(records, decoding, allows_pseudonyms=allows_pseudonyms)
    fields = [json.dumps({name: value}).encode() for _, name, value in taken]
    secrets: dict[int, _Pseudonyms] = {}
    for (row, _, value), masked in zip(taken, visible_fields(fields, decoding.masking), strict=True):
        [pseudonym] = json.loads(masked).values()
        if pseudonym != value:
            secrets.setdefault(row, {})[value] = pseudonym
    return secrets


def _taken_by_secret_groups(
    records: Sequence[Record], decoding: Decoding, *, allows_pseudonyms: bool
) -> list[tuple[int, str, str]]:
    """Returns the row, the group's name and the value, for every match."""
    taken: list[tuple[int, str, str]] = []
    if not records:
        return taken
    for extraction in parse_extractions(decoding.extract):
        source = extraction.source
        names = [name for name in group_names(source) if names_a_secret(name, decoding.masking)]
        if not names:
            continue
        if allows_pseudonyms:
            source = with_pseudonyms_allowed(source, decoding.masking)
        search = TimedSearch(source)
        for contents in contents_of(Block(records), range(len(records)), decoding):
            for row, text in texts_by_row(extraction.field, contents):
                for groups in search.every_named_groups(text):
                    taken += [(row, name, value) for name in names if (value := groups.get(name))]
    return taken


def _rewritten(record: Record, pseudonyms: _Pseudonyms) -> Record:
    longest_first = sorted(pseudonyms, key=len, reverse=True)

    def rewrite(text: str) -> str:
        for secret in longest_first:
            text = _replaced(text, secret, pseudonyms[secret])
        return text

    def rewrite_scalar(scalar: re.Match[bytes]) -> bytes:
        text = value_text(scalar[0])
        masked = rewrite(text)
        if masked == text:
            return scalar[0]
        return json.dumps(masked, ensure_ascii=False).encode(errors="backslashreplace")

    content = without_colour(record.content)
    if is_meant_as_json(content):
        content = _JSON_SCALAR.sub(rewrite_scalar, content)
    else:
        content = rewrite(content.decode(errors="replace")).encode(errors="backslashreplace")
    headers = {name: rewrite(value) for name, value in record.headers.items()}
    return replace(record, content=content, headers=headers)


def _replaced(text: str, secret: str, pseudonym: str) -> str:
    if secret not in text:
        return text
    if _AROUND_PSEUDONYMS.search(secret):
        return text.replace(secret, pseudonym)
    parts = _AROUND_PSEUDONYMS.split(text)  # the odd parts are pseudonyms, which must stay whole
    if len(secret) >= _SHORTEST_INSIDE_WORDS:
        parts[::2] = [part.replace(secret, pseudonym) for part in parts[::2]]
    else:
        whole = re.compile(rf"(?<!\w){re.escape(secret)}(?!\w)")
        parts[::2] = [whole.sub(lambda _: pseudonym, part) for part in parts[::2]]
    return "".join(parts)
