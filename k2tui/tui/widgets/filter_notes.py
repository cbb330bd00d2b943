"""What the filter box says about a filter: its fault, its time bounds, and why nothing matches."""

from datetime import tzinfo

from rich.cells import cell_len
from textual.content import Content

from k2tui.errors import K2tuiError
from k2tui.filters import Filter, Seen, suggestions
from k2tui.model import Window
from k2tui.query import SearchStatus
from k2tui.tui.text import MUTED, explain, fit, key_hints, safe
from k2tui.units import iso, plural

_ERROR = "bold $text-error"
_WARNING = "$text-warning"
_LONGEST_QUOTE = 80


def pointing(error: K2tuiError, column: int, width: int) -> Content:
    """One line with a pointer at `column`, and the cause on whichever side has room for it."""
    cause = safe(error.message)
    if 0 <= column <= width - cause.cell_length - 2:
        return Content(" " * column) + _cause_and_advice("▲ ", error)
    if cause.cell_length < column < width:
        return safe(f"{' ' * (column - cause.cell_length - 1)}{error.message} ▲", _ERROR)
    return _cause_and_advice("", error)


def not_applied(error: K2tuiError, applied: Filter) -> Content:
    shown = "No filter is applied." if applied.is_empty else f"Showing {_quoted(applied)}"
    return Content("\n").join([_cause_and_advice("", error), safe(shown, _WARNING)])


def remarks(window: Window, zone: tzinfo | None, status: SearchStatus | None) -> list[Content]:
    """For a valid filter: what its times were taken to mean, and what kept the search from being whole."""
    lines = [safe(_bounds(window, zone), MUTED)] if window != Window() else []
    if status and status.error:
        lines.insert(0, _cause_and_advice("", status.error))
    elif status and status.unsearched:
        lines.append(_unsearched(status))
    return lines


def no_matches(wanted: Filter, status: SearchStatus, seen: Seen) -> Content:
    if status.error:
        return explain(status.error)
    searched = f"Searched {plural(status.scanned, 'captured record')} for {_quoted(wanted)}"
    lines = [safe("No matches", "bold"), safe(searched, MUTED)]
    if hints := suggestions(wanted, seen):
        lines += [Content(), *(safe(hint, "$text-primary") for hint in hints)]
    return Content("\n").join([*lines, Content(), key_hints(("^l", "clear the filter"))])


def _bounds(window: Window, zone: tzinfo | None) -> str:
    """`since 2026-10-11 02:00:00Z until 03:15:00Z`: a date that would be repeated is left out."""
    words, last_date = [], ""
    for name, moment in (("since", window.since_ms), ("until", window.until_ms)):
        if moment is not None:
            date, _, clock = iso(moment, zone).replace(".000", "").partition("T")
            words += [name, clock] if date == last_date else [name, date, clock]
            last_date = date
    return " ".join(words)


def _unsearched(status: SearchStatus) -> Content:
    return safe(
        f"{plural(status.unsearched, 'record')} not fully searched: damaged or past a limit", _WARNING
    )


def _cause_and_advice(pointer: str, error: K2tuiError) -> Content:
    return Content.assemble(safe(pointer + error.message, _ERROR), " ", safe(error.advice, MUTED))


def _quoted(wanted: Filter) -> str:
    text = wanted.text.strip()
    return f"“{text if cell_len(text) <= _LONGEST_QUOTE else fit(text, _LONGEST_QUOTE)}”"
