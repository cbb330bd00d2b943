"""A tab in words for other people: the command that shows the same records, and a timeline in Markdown."""

import heapq
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from k2tui.capture import Block
from k2tui.capture.visible import visible_text
from k2tui.decoding import Kind, decode, glance, in_any_element, preview
from k2tui.filters import Field, bracketed, field_values
from k2tui.filters.editing import spelled_value
from k2tui.filters.typed import TypedFilters
from k2tui.model import Decoding, Format, Masking, Record, Window
from k2tui.printable import printable, printable_lines, shortened
from k2tui.units import format_duration, format_size, iso, plural
from k2tui.workspace.columns import summary_fields
from k2tui.workspace.feed import FileFeed
from k2tui.workspace.marks import AbsentRecord, Mark
from k2tui.workspace.view import View

_LONGEST_CELL, _LONGEST_CONTENT = 120, 4000  # characters
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is plain


class ViewCommand(NamedTuple):
    text: str
    caveats: list[str]  # sentences on how its records may differ from the view's

    def masked(self, masking: Masking | None) -> "ViewCommand":
        """Returns the command that shows the same records masked, with no real value in its filter."""
        words = shlex.split(self.text)
        if masking is None or "--mask" in words:
            return self
        if "-f" in words:
            place = words.index("-f") + 1
            words[place] = TypedFilters(masking).masked(words[place])
        words.append("--mask")
        for field in masking.fields:
            words += ["--mask-field", field.spelling]
        caveats = list(self.caveats)
        if re.search(r"\[\w+:[0-9a-f]{12}\\?\]|@masked\.example", " ".join(words)):
            caveats.append("The pseudonyms in its filter match only on this machine.")
        return ViewCommand(shlex.join(words), caveats)


def view_command(view: View, now_ms: int, *, demo: bool = False) -> ViewCommand:
    """Returns a command for a POSIX shell, with times that will mean the same tomorrow."""
    terms, caveats = [view.filter.expanded.strip()], []
    files = [feed for feed in view.feeds if isinstance(feed, FileFeed)]
    if files:
        words = _opening_words(files)
        if len(files) == 1 and len(files[0].file.feeds) > 1:
            terms.append(f"stream:{spelled_value(files[0].title)}")
    else:
        words = _reading_words(view, now_ms)
        if demo:
            words.insert(0, "demo")
        if view.filter.reads_marks:
            caveats.append("A command has no marks. To share those, save the investigation.")

    terms = [term for term in terms if term]
    if len(terms) > 1:
        terms = list(map(bracketed, terms))
    if terms or any(feed.file.has_view for feed in files):  # even an empty filter replaces a saved one
        words += ["-f", " ".join(terms)]

    decodings = [feed.decoding for feed in view.feeds if feed.decoding.unmasked != feed.stream.saved.decoding]
    formats = {replace(feed.decoding, unwrap=(), extract=()) for feed in view.feeds}
    if decodings and len(formats) > 1:
        caveats.append("A command decodes all its streams alike. To share this, save the investigation.")
    elif decodings:
        words += _format_words(decodings[0])
    words += _field_words(decodings)
    command = ViewCommand(shlex.join(["k2tui", *words]), caveats)
    return command.masked(view.feeds[0].decoding.masking)


def _field_words(decodings: Sequence[Decoding]) -> list[str]:
    words = []
    for path in dict.fromkeys(in_any_element(path) for decoding in decodings for path in decoding.unwrap):
        words += ["--decode-field", str(Field.json(path))]
    for text in dict.fromkeys(text for decoding in decodings for text in decoding.extract):
        if text.startswith("-"):  # or it would be taken for an option
            words.append(f"--extract={text}")
        else:
            words += ["--extract", text]
    return words


def _opening_words(files: Sequence[FileFeed]) -> list[str]:
    words = ["open", *dict.fromkeys(feed.file.absolute_name for feed in files)]
    times = files[0].file.times
    if times.field:
        words += ["--time-field", times.field]
    if times.zone:
        words += ["--time-zone", times.zone]
    return words


def _reading_words(view: View, now_ms: int) -> list[str]:
    words = []
    for feed in view.feeds:
        if feed.target and feed.target.stream:
            words += ["-s", feed.target.name]
        elif feed.target:  # its name may be a binding, which means nothing in another folder
            words += ["-s", feed.target.id]
    window = _window_read(view, now_ms) & view.filter.window
    if window.since_ms is None:
        words.append("--replay")
    else:
        words += ["--since", iso(window.since_ms)]
    return [*words, "--until", iso(window.until_ms or now_ms)]


def _window_read(view: View, now_ms: int) -> Window:
    """Returns the time that any of the feeds covers. One that is still live ends now."""
    newest_ms = max((feed.capture.span[1] for feed in view.feeds if feed.capture.span), default=now_ms)
    starts, ends = [], []
    for feed in view.feeds:
        window = feed.snapshot().covered or feed.plan.window
        if window.since_ms is not None:
            starts.append(window.since_ms)
        if window.until_ms is None:
            ends.append(max(now_ms, newest_ms + 1))
        else:
            ends.append(window.until_ms)
    if len(starts) < len(view.feeds):
        return Window(None, max(ends))
    return Window(min(starts), max(ends))


def _format_words(decoding: Decoding) -> list[str]:
    options = {"--decode": decoding.format, "--schema": decoding.schema, "--message": decoding.message}
    words = []
    for flag, value in options.items():
        if value not in ("", Format.AUTO):
            words += [flag, value]
    return words


class _Event(NamedTuple):
    stream: str
    mark: Mark
    summary: str
    decoding: Decoding


def timeline(
    views: Sequence[View], command: ViewCommand, caveats: Sequence[str], masking: Masking | None = None
) -> str:
    """Returns the marked records of `views`, each of one stream, as a Markdown page for a post-mortem."""
    masking = masking or views[0].feeds[0].decoding.masking
    command = command.masked(masking)
    caveats = [visible_text(caveat, masking) for caveat in caveats]
    by_stream = [_events(view, masking) for view in views]
    # Like the list, this keeps each stream's log order even where its timestamps do not.
    events = list(heapq.merge(*by_stream, key=lambda event: event.mark.record.timestamp_ms))
    streams = ", ".join(dict.fromkeys(event.stream for event in events))
    first_ms = events[0].mark.record.timestamp_ms
    rows = [
        [str(number), _time(mark.record), _after(mark.record, first_ms), stream, summary, mark.note]
        for number, (stream, mark, summary, _) in enumerate(events, 1)
    ]
    table = [["#", "Time (UTC)", "After", "Stream", "What", "Note"], ["---"] * 6, *rows]
    parts = [
        f"# Timeline: {plural(len(events), 'record')} from {_text(streams)}",
        "\n".join(f"| {' | '.join(map(_text, row))} |" for row in table),
        *(f"> {_text(caveat)}" for caveat in caveats),
        "## To see it again",
        _fenced(command.text, "sh"),
        *(f"> {_text(caveat)}" for caveat in command.caveats),
        "## The records",
        *(part for number, event in enumerate(events, 1) for part in _details(number, event)),
    ]
    return "\n\n".join(parts) + "\n"


def _events(view: View, masking: Masking | None) -> list[_Event]:
    [feed], columns = view.feeds, view.columns
    decoding = feed.decoding.with_masking(masking)
    strays, captured = feed.marks.visible_strays(masking), feed.marks.visible_captured(masking)
    marks = heapq.merge(strays, captured, key=lambda mark: mark.record.timestamp_ms)
    return [
        _Event(feed.title, mark, visible_text(_summary(decoding, mark, columns), masking), decoding)
        for mark in marks
    ]


def _summary(decoding: Decoding, mark: Mark, columns: Sequence[Field]) -> str:
    if isinstance(mark.record, AbsentRecord):
        return "(record not found)"
    block = Block([mark.record])
    parts = []
    for field in summary_fields(columns):
        [values] = field_values(field, block, [0], decoding)
        value = ", ".join(values)
        if value and field == columns[0]:
            parts.append(value)
        elif value:
            parts.append(f"{field.label}={value}")
    decoded = glance(mark.record.content, mark.record.headers, decoding)
    if decoded.kind is Kind.TEXT or (decoded.kind is Kind.JSON and not parts):
        parts.append(preview(decoded, _LONGEST_CELL))
    text = " · ".join(parts)
    return shortened(text, _LONGEST_CELL)


def _details(number: int, event: _Event) -> Iterator[str]:
    record = event.mark.record
    yield f"### {number}. {_text(event.stream)}, {_time(record)}".removesuffix(", ")
    if event.mark.note:
        yield f"Note: {_text(event.mark.note)}"
    if isinstance(record, AbsentRecord):
        yield "Its record was not found again when the run was resumed."
        return
    if record.headers:
        yield _fenced("\n".join(printable(f"{name}: {value}") for name, value in record.headers.items()))
    decoded = decode(record.content, record.headers, event.decoding)
    if decoded.kind in (Kind.BINARY, Kind.EMPTY) or decoded.damaged:
        yield f"Its content is not shown: {_text(decoded.label)}, {format_size(len(record.content))}."
        return
    text = decoded.data[: 4 * _LONGEST_CONTENT + 4].decode(errors="surrogateescape")
    language = ""
    if decoded.kind is Kind.JSON:
        language = "json"
    yield _fenced(text[:_LONGEST_CONTENT], language)
    if len(text) > _LONGEST_CONTENT:
        yield f"That is its first {_LONGEST_CONTENT:,} characters, of {format_size(len(decoded.data))}."


def _time(record: Record) -> str:
    if not record.timestamp_ms:  # a line of a plain file may have no time
        return ""
    return iso(record.timestamp_ms)


def _after(record: Record, first_ms: int) -> str:
    if not (first_ms and record.timestamp_ms):
        return ""
    seconds = (record.timestamp_ms - first_ms) / 1000
    if seconds < 600:
        return f"{seconds:+.3f}s"
    return f"+{format_duration(seconds)}"


def _text(text: str) -> str:
    """Escapes whatever Markdown would act on inside a line."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{printable_lines(text.rstrip(chr(10)))}\n{fence}"
