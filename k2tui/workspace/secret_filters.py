"""Finds the secrets in a filter, so that they are not shown, shared or written to disk unasked."""

import re
from collections.abc import Iterator

from k2tui.capture.visible import visible_record, visible_text
from k2tui.decoding import decode
from k2tui.filters import Filter
from k2tui.filters.ast import Comparison, Holds, Regex, Text, terms
from k2tui.filters.pseudonyms import with_pseudonyms
from k2tui.masking.pseudonyms import Pseudonyms, Secret
from k2tui.model import Masking, Record
from k2tui.workspace.view import View

MOST_MATCHES_READ = 500

_ENOUGH_RECORDS = 5  # a value that masking takes out of so many, and leaves in none, is a secret
_SHORTEST_SECRET = 4
_WORD = re.compile(r"[\w-]+")
_WITHHELD = b"[withheld: "


def has_recognised_secret(wanted: Filter, masking: Masking) -> bool:
    """Whether the filter has a value that masking knows by its form, or by its field's name."""
    text = wanted.expanded
    return with_pseudonyms(text, masking) != text or visible_text(text, masking) != text


def secrets_sought(view: View, masking: Masking) -> dict[str, str]:
    """Returns the filter's values that masking takes out of the matching records, with their pseudonyms.

    That finds a secret with no known form, such as a session key that a trail has followed.
    """
    undecided = {value: 0 for value in _values(view.filter) if len(value) >= _SHORTEST_SECRET}
    secrets: dict[str, str] = {}
    for index in range(min(len(view.viewport.matches), MOST_MATCHES_READ)):
        if not undecided:
            break
        [ref] = view.viewport.matches.between(index, index + 1)
        record, decoding = ref.record, ref.feed.decoding
        real_text = _text_of(record, decode(record.content, record.headers, decoding).data)
        held = [value for value in undecided if value.lower() in real_text]
        if not held:
            continue
        masked = visible_record(record, decoding.with_masking(masking))
        if masked.content.startswith(_WITHHELD):
            continue
        masked_text = _text_of(masked, masked.content)
        for value in held:
            if value.lower() in masked_text:
                secrets.pop(value, None)
                del undecided[value]
                continue
            secrets[value] = _pseudonym_in(masked_text, value, masking)
            undecided[value] += 1
            if undecided[value] == _ENOUGH_RECORDS:
                del undecided[value]
    return secrets


def _values(wanted: Filter) -> Iterator[str]:
    """Yields the texts that a matching record may hold."""
    for term, is_negated in terms(wanted.conditions):
        if is_negated:
            continue
        if isinstance(term, Text):
            yield term.text
        elif isinstance(term, Holds):
            yield from term.values
        elif isinstance(term, Regex):
            yield from _WORD.findall(term.source)
        elif isinstance(term, Comparison) and term.operator in ("=", "~"):
            yield from term.value.split("*")


def _text_of(record: Record, content: bytes) -> str:
    return " ".join([*record.headers, *record.headers.values(), content.decode(errors="replace")]).lower()


def _pseudonym_in(masked_text: str, value: str, masking: Masking) -> str:
    """Returns the value's pseudonym in the text. A part of a secret gets one that no record has."""
    pseudonyms, data = Pseudonyms(masking.key), value.encode(errors="replace")
    for kind in Secret:
        pseudonym = pseudonyms.of(kind, data).decode()
        if pseudonym in masked_text:
            return pseudonym
    return pseudonyms.of(Secret.FIELD, data).decode()
