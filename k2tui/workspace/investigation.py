"""What a saved investigation holds besides its records, and what would be lost without one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import astuple

from k2tui.capture.visible import visible_text
from k2tui.errors import FileError, FilterError
from k2tui.filters import Field, parse
from k2tui.filters.typed import TypedFilters
from k2tui.model import MaskedRecord, Masking, Window
from k2tui.query import Selection
from k2tui.reading import Plan
from k2tui.units import format_duration, format_size, plural
from k2tui.workspace.feed import Feed, RecordRef
from k2tui.workspace.marks import AbsentRecord, Mark
from k2tui.workspace.resume_file import count_marks
from k2tui.workspace.view import View

SLOW_DOWNLOAD_S = 30

_MOST_STRAY_BYTES = 4_000_000  # they go on the file's first line, whose length has a limit


class SavedTab(Struct, frozen=True):
    stream: str | None  # None for the `all` tab
    filter: str | None = None  # with instants for its times; None if the tab was never shown
    columns: list[str] | None = None  # None for the automatic ones
    cursor: tuple[str, int] | None = None  # the selected record's stream, and its place in that one's lines
    window: Window = Window()  # what was asked for
    strays: list[Mark] = []  # the marks whose records are not among the file's
    shows_neighbours: bool = False
    strays_are_masked: bool = False
    notes_without_records: list[tuple[int, str]] = []  # the time and note of each such resumed mark


class SavedView(Struct, frozen=True):
    """The version in the file's manifest covers this too. Add only fields that have defaults."""

    tabs: list[SavedTab]
    current: str | None = None  # the stream of the tab that was on show

    @classmethod
    def of(
        cls, views: Sequence[View], current: View, selection: Selection, masking: Masking | None = None
    ) -> "SavedView":
        """`selection` is what the file will hold, whose filter is none, empty or the current tab's."""
        tabs = [_saved_tab(view, _cursor(view.selected, current, selection), masking) for view in views]
        if (size := len(msgspec.json.encode([tab.strays for tab in tabs]))) > _MOST_STRAY_BYTES:
            raise FileError(
                f"The marked records outside the captures take {format_size(size)}, too much to save.",
                "Replay a window that holds them, or export the timeline as Markdown.",
            )
        return cls(tabs, _stream_of(current))

    @classmethod
    def read(cls, raw: Raw) -> "SavedView":
        try:
            return msgspec.json.decode(raw, type=cls)
        except msgspec.DecodeError as error:
            raise FileError(
                f"The file's tabs and filters cannot be read: {error}.", "Its records are shown without them."
            ) from None


def _stream_of(view: View) -> str | None:
    if len(view.feeds) > 1:
        return None
    return view.title


def _saved_tab(view: View, cursor: tuple[str, int] | None, masking: Masking | None) -> SavedTab:
    filter_text = None
    if view.has_own_filter:
        filter_text = TypedFilters(masking).masked(view.filter.expanded)
    columns = None
    if view.chosen_columns is not None:
        columns = [visible_text(str(column), masking) for column in view.chosen_columns]
    strays, notes_without_records = [], []
    if len(view.feeds) == 1:
        for mark in view.feeds[0].marks.visible_strays(masking):
            if isinstance(mark.record, AbsentRecord):
                notes_without_records.append((mark.record.timestamp_ms, mark.note))
            else:
                strays.append(mark)
    return SavedTab(
        _stream_of(view),
        filter_text,
        columns,
        cursor,
        view.asked,
        strays,
        view.viewport.shows_neighbours,
        any(isinstance(mark.record, MaskedRecord) for mark in strays),
        notes_without_records,
    )


def _cursor(ref: RecordRef | None, current: View, selection: Selection) -> tuple[str, int] | None:
    """Returns a selected record's stream, and how many of that stream's saved records come before it."""
    if ref is None:
        return None
    if selection.filter and selection.filter.is_empty:
        return ref.feed.title, ref.row - ref.feed.capture.first_row
    if ref.feed not in current.feeds:
        return None
    earlier_marks = [row for row in ref.feed.marks if row < ref.row]
    if selection.filter is None:
        return ref.feed.title, len(earlier_marks)
    matches = current.search.rows(ref.feed.stream)
    return ref.feed.title, matches.index_of(ref.row) + sum(row not in matches for row in earlier_marks)


def restore_tab(view: View, saved: SavedTab, feeds: Mapping[str, Feed], *, with_filter: bool) -> None:
    """Sets a tab up as it was, before its records arrive. `feeds` are the file's, by their names in it."""
    with suppress(FilterError):  # the file was edited by hand
        if saved.columns is not None:
            view.chosen_columns = list(map(Field.parse, saved.columns))
    with suppress(FilterError):
        if with_filter and saved.filter is not None:
            view.set_filter(parse(saved.filter, now_ms=0))
            view.viewport.shows_neighbours = saved.shows_neighbours
    if saved.cursor and (feed := feeds.get(saved.cursor[0])) and feed in view.feeds:
        view.viewport.rest_on(RecordRef(feed, saved.cursor[1]))
    if saved.stream is not None:
        view.feeds[0].plan = Plan(saved.window, replay=True, follow=False)
        strays = saved.strays
        if saved.strays_are_masked:
            strays = [Mark(MaskedRecord(*astuple(record)), note) for record, note in strays]
        absent = [Mark(AbsentRecord(time_ms, b""), note) for time_ms, note in saved.notes_without_records]
        view.feeds[0].marks.add_strays([*strays, *absent])


def slow_downloads(feeds: Sequence[Feed]) -> str:
    """Names the records that took long to get and are not saved, or returns an empty string."""
    slow = [feed for feed in feeds if feed.download_seconds > SLOW_DOWNLOAD_S and feed.capture]
    if not slow:
        return ""
    records = plural(sum(len(feed.capture) for feed in slow), "record")
    source = slow[0].title
    if len(slow) > 1:
        source = plural(len(slow), "stream")
    seconds = max(feed.download_seconds for feed in slow)
    return f"{records} from {source} that took {format_duration(seconds)} to download"


def unsaved_work(feeds: Sequence[Feed]) -> str:
    """Names the marks, notes and slow downloads that are not saved, or returns an empty string."""
    notes = [note for feed in feeds for note in feed.marks.unsaved]
    return " and ".join(filter(None, [*count_marks(notes), slow_downloads(feeds)]))
