"""Finds the chosen fields that a line of a log has by its layout, and which no name in the text marks."""

from collections.abc import Iterator, Sequence

from k2tui.decoding.documents import without_colour
from k2tui.decoding.log_lines import LAYOUT_FIELDS, layout_spans
from k2tui.masking.forms import form_of
from k2tui.masking.pseudonyms import PSEUDONYM, Pseudonyms, Secret
from k2tui.model import MaskedField


def chosen_layout_fields(fields: Sequence[MaskedField]) -> frozenset[str]:
    return LAYOUT_FIELDS & {field.keys[0].lower() for field in fields if len(field.keys) == 1}


def with_layout_masked(text: bytes, names: frozenset[str], pseudonyms: Pseudonyms) -> bytes:
    """Masks the values of `names` in each line. A message takes with it the lines that continue it."""
    if text.startswith(b"{"):
        return text
    lines = without_colour(text).decode(errors="surrogateescape").split("\n")
    masked = [_masked_entry(entry, names, pseudonyms) for entry in _entries(lines)]
    result = "\n".join(masked)
    if result == "\n".join(lines):
        return text
    return result.encode(errors="surrogateescape")


def _entries(lines: list[str]) -> Iterator[str]:
    """Yields each line that has a layout, joined with the lines after it that have none."""
    start = 0
    for index in range(1, len(lines)):
        if layout_spans(lines[index]):
            yield "\n".join(lines[start:index])
            start = index
    yield "\n".join(lines[start:])


def _masked_entry(entry: str, names: frozenset[str], pseudonyms: Pseudonyms) -> str:
    spans = [span for name, span in layout_spans(entry).items() if name in names]
    for start, end in sorted(spans, reverse=True):
        value = entry[start:end].encode(errors="surrogateescape")
        if not PSEUDONYM.fullmatch(value):
            pseudonym = pseudonyms.of(form_of(value) or Secret.FIELD, value)
            entry = entry[:start] + pseudonym.decode() + entry[end:]
    return entry
