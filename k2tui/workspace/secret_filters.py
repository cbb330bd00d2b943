"""Tells whether a filter or a column holds a secret, so that it is not written to disk unasked."""

import re

from k2tui.capture.visible import visible_record, visible_text
from k2tui.decoding import decode
from k2tui.filters import Filter
from k2tui.filters.ast import Comparison, terms
from k2tui.filters.pseudonyms import pseudonym_for, with_pseudonyms
from k2tui.model import Decoding, Masking, Record

_WORD = re.compile(r"[\w-]{4,}")
_WITHHELD = b"[withheld: "


def names_secret(wanted: Filter, masking: Masking) -> bool:
    """Whether the filter has a value that masking recognises, or any value for a secret field."""
    text = wanted.expanded
    if with_pseudonyms(text, masking) != text or visible_text(text, masking) != text:
        return True
    for term, _ in terms(wanted.conditions):
        if not isinstance(term, Comparison) or term.function or term.value == "*":
            continue
        if pseudonym_for(term.field, term.value, masking) != term.value:
            return True
    return False


def quotes_secret(wanted: Filter, match: Record, decoding: Decoding, masking: Masking) -> bool:
    """Whether masking takes a word of the filter out of a record that it matches.

    That finds a secret with no known form, such as a session key, which the filter seeks as plain text.
    """
    masked = visible_record(match, decoding.with_masking(masking))
    if masked.content.startswith(_WITHHELD):
        return False
    real_text = _text_of(match, decode(match.content, match.headers, decoding).data)
    masked_text = _text_of(masked, masked.content)
    words = _WORD.findall(wanted.expanded.lower())
    return any(word in real_text and word not in masked_text for word in words)


def _text_of(record: Record, content: bytes) -> str:
    return " ".join([*record.headers, *record.headers.values(), content.decode(errors="replace")]).lower()
