"""Says what work would be lost if some feeds were closed."""

from collections.abc import Sequence

from k2tui.units import format_duration, plural
from k2tui.workspace.feed import Feed

SLOW_DOWNLOAD_S = 30


def slow_downloads(feeds: Sequence[Feed]) -> str:
    """Names the records that took long to get and are not saved, or returns an empty string."""
    slow = [feed for feed in feeds if feed.download_seconds > SLOW_DOWNLOAD_S and feed.capture]
    if not slow:
        return ""
    records = plural(sum(len(feed.capture) for feed in slow), "record")
    source = slow[0].title if len(slow) == 1 else plural(len(slow), "stream")
    seconds = max(feed.download_seconds for feed in slow)
    return f"{records} from {source} that took {format_duration(seconds)} to download"


def unsaved_work(feeds: Sequence[Feed]) -> str:
    """Names the marks, notes and slow downloads that are not saved, or returns an empty string."""
    marks = [mark for feed in feeds for mark in feed.every_mark if not mark.is_saved]
    notes = sum(bool(mark.note) for mark in marks)
    counts = [plural(count, noun) for count, noun in ((notes, "note"), (len(marks) - notes, "mark")) if count]
    return " and ".join(filter(None, [*counts, slow_downloads(feeds)]))
