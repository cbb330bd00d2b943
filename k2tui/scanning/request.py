"""What to read: the streams or files, the times, the filter and the limits."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from k2tui.capture.time_fields import USUAL_TIMES, TimeRules
from k2tui.capture.times import zone_named
from k2tui.config import Flags, Paths, Preferences
from k2tui.errors import FilterError, K2tuiError, UsageError
from k2tui.model import Decoding, Format, Masking, Window
from k2tui.printable import with_pointer
from k2tui.units import iso, now_ms, parse_duration, parse_window

if TYPE_CHECKING:
    from k2tui.filters import Filter


class ScanRequest(Struct, frozen=True, kw_only=True):
    """Times and filters are kept as text, because what `2h` means depends on K2's clock or on the files."""

    streams: Sequence[str] = ()  # with none, the stream in the settings
    all_streams: bool = False
    files: Sequence[Path] = ()
    file_times: TimeRules = USUAL_TIMES
    connection: Flags = Flags()

    since: str | None = None
    until: str | None = None
    skip: bool = True  # do not download the batches before `since`
    follow: bool = False  # go on with new records, as a tail does

    filters: Sequence[str] = ()
    grep: Sequence[str] = ()
    headers: Sequence[tuple[str, str]] = ()
    named_filters: Callable[[], Mapping[str, str]] = dict  # called only if there is a filter
    decoding: Decoding = Decoding()  # with the masking, if that is on
    # While masking, a real value in a filter becomes its pseudonym. Turn this off for a user who must not
    # learn real values, or they could test guesses.
    pseudonymises_filters: bool = True

    limit: int | None = None  # stop after this many matches
    timeout_ms: int | None = None
    max_read: int | None = None  # stop when this many bytes would be billed

    def with_account_defaults(self) -> "ScanRequest":
        """Fills in every stream and the usual span of time, unless it names its own. Files are read whole."""
        if self.files:
            return self
        return replace(self, all_streams=not self.streams, since=self.since or self._usual_since())

    def _usual_since(self) -> str | None:
        """Returns the start of the usual span before the request's end, unless the filter has a start."""
        from k2tui.questions.changes import USUAL_SINCE

        now = now_ms()
        asked = self.window(now) & self.filter(now).window
        if asked.since_ms is not None:
            return None
        if asked.until_ms is None:
            return USUAL_SINCE
        return iso(asked.until_ms - parse_duration(USUAL_SINCE))

    def window(self, now_ms: int, file_span: Window | None = None) -> Window:
        """Returns the window of `since` and `until`. `file_span` is the time that the files cover, if any."""
        window = parse_window(self.since, self.until, now_ms, file_span=file_span)
        since, until = window.since_ms, window.until_ms
        if since is not None and until is not None and until <= since:
            raise UsageError(
                f"--until ({iso(until)}) is not after --since ({iso(since)}).",
                "A duration counts back from now, so the longer one goes with --since.",
            )
        return window

    @property
    def filter_text(self) -> str:
        """All of `filters` as one text."""
        from k2tui.filters import bracketed

        texts = [text for text in self.filters if text.strip()]
        if len(texts) == 1:
            return texts[0]
        return " ".join(map(bracketed, texts))

    def filter(self, now_ms: int, file_span: Window | None = None) -> "Filter":
        """Returns `filters`, `grep` and `headers` as one filter. `file_span` dates a time of day."""
        from k2tui.filters import combine

        for text in self.filters:
            # Each is parsed alone first, so that a fault is shown in its own text.
            self._parse(text, now_ms, file_span)
        combined = self._parse(self.filter_text, now_ms, file_span)
        grep, headers = self.exact_terms
        for text in grep:
            combined = combine(combined, grep=text)
        return combine(combined, headers=headers)

    @property
    def exact_terms(self) -> tuple[Sequence[str], Sequence[tuple[str, str]]]:
        """`grep` and `headers` as they are used."""
        masking = self._typed_masking
        if masking is None:
            return self.grep, self.headers
        from k2tui.filters import Field
        from k2tui.filters.pseudonyms import pseudonym_for

        grep = [self.typed_value(text) for text in self.grep]
        headers = [(name, pseudonym_for(Field.header(name), value, masking)) for name, value in self.headers]
        return grep, headers

    def typed_value(self, value: str) -> str:
        """Returns a value that the user typed as it stands in the records, which may be masked."""
        if self._typed_masking is None:
            return value
        from k2tui.masking import mask_text

        return mask_text(value, self._typed_masking)

    @property
    def _typed_masking(self) -> Masking | None:
        return self.decoding.masking if self.pseudonymises_filters else None

    def _parse(self, text: str, now_ms: int, file_span: Window | None) -> "Filter":
        from k2tui.filters import parse
        from k2tui.filters.typed import TypedFilters

        typed = TypedFilters(self._typed_masking)
        named = typed.named(self.named_filters()) if text else {}
        try:
            return typed.parse(text, partial(parse, now_ms=now_ms, named=named, file_span=file_span))
        except FilterError as error:
            pointed = with_pointer(error.message, typed.masked(text), error.position)
            raise FilterError(pointed, error.advice) from None


def saved_filters() -> Mapping[str, str]:
    """Returns the named filters in the user's preferences. With a damaged file, a name is simply unknown."""

    def ignore(_: K2tuiError) -> None:
        pass

    return Preferences(Paths.default(), ignore).filters


def decoding_of(
    name: str | None,
    schema: Path | None,
    message: str | None,
    fields: Sequence[str],
    extract: Sequence[str] = (),
) -> Decoding:
    """Returns the decoding that the options ask for. A schema that cannot be used is refused now."""
    if not (name or schema or message or fields or extract):
        return Decoding()
    from k2tui.decoding import check
    from k2tui.decoding.decoders import WITHOUT_DECODER, decoder_names

    if (schema or message) and (name or Format.AUTO) in WITHOUT_DECODER:
        raise UsageError("--schema and --message need a format.", "Add --decode protobuf or --decode avro.")
    if name and name not in list(Format) and name not in decoder_names():
        known = ", ".join([*WITHOUT_DECODER, *decoder_names()])
        raise UsageError(f"There is no decoder {name!r}.", f"There are: {known}.")
    chosen = Decoding(
        name or Format.AUTO,
        str(schema.absolute()) if schema else "",
        message or "",
        tuple(map(_content_path, fields)),
        extract=_checked_extractions(extract),
    )
    check(chosen)
    return chosen


def time_rules_of(field: str | None, zone: str | None) -> TimeRules:
    """Returns what --time-field and --time-zone ask for. A bad name of either is refused now."""
    if zone:
        zone_named(zone)
    if not field:
        return TimeRules(zone=zone or "")
    from k2tui.filters import Field

    paths = []
    for path in Field.parse(field).paths:
        if path:
            paths.append(tuple(0 if step is None else step for step in path))
    if not paths or not isinstance(paths[0][0], str):
        raise UsageError("--time-field takes a named field of the content.", "Write it like meta.sent_at.")
    return TimeRules(field.strip(), tuple(paths), zone or "")


def _checked_extractions(texts: Sequence[str]) -> tuple[str, ...]:
    from k2tui.filters.extraction import Extraction, parse_extractions

    for text in texts:
        try:
            Extraction.parse(text)
        except FilterError as error:
            raise FilterError(with_pointer(error.message, text, error.position), error.advice) from None
    parse_extractions(tuple(texts))
    return tuple(texts)


def _content_path(text: str) -> tuple[str | int, ...]:
    from k2tui.filters import Field

    path = Field.parse(text).path
    if path is None:
        raise UsageError(f"--decode-field takes a field of the content, and {text} is a header.")
    return tuple(0 if step is None else step for step in path)  # an index there stands for every element
