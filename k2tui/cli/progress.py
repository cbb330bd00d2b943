"""Tells the user on stderr how a read is going: always of trouble, and on a terminal of progress too."""

import asyncio
import math
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from k2tui.cli import options, stdout
from k2tui.cli.output import say
from k2tui.config import TokenWait
from k2tui.reading import Phase, Progress
from k2tui.scanning.listener import ScanListener
from k2tui.units import format_duration, format_price, format_size, iso, plural

_EVERY_S = 0.1
_BAR_CELLS = 16
_REMEMBERED = 1000  # notices, so that a tail that runs for months does not keep them all


class ProgressLine(ScanListener):
    """A line on stderr that is redrawn in place, and erased before anything else is printed."""

    def __init__(self) -> None:
        self.is_watched = os.isatty(2)
        self.shows_cost = self.is_watched  # the estimate before a read, and the totals after it
        # A pager or jq further down the pipe writes to the same terminal, and would garble the bar.
        self._has_bar = self.is_watched and not stdout.is_pipe() and os.environ.get("TERM") != "dumb"
        self._drawn = 0  # characters
        self._is_hidden = False
        self._said: deque[str] = deque(maxlen=_REMEMBERED)

    def say(self, text: str) -> None:
        self.erase()
        self._said.append(text)
        say(text)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self.say(text)

    def read_ended(self, progress: Progress, matched: int | None) -> None:
        if self.shows_cost and (progress.records or not progress.error):
            self.say(closing_line(progress, matched))

    def token_wait(self) -> TokenWait:
        return options.token_wait()

    def show(self, text: str) -> None:
        if self._has_bar and not self._is_hidden:
            self._draw(text)

    def erase(self) -> None:
        if self._drawn:
            self._draw("")

    async def write_around(self, pieces: list[bytes]) -> None:
        """Writes to stdout, and keeps the line out of the way if that is the same terminal."""
        if not any(pieces):
            return
        self._is_hidden = stdout.is_terminal()
        if self._is_hidden:
            self.erase()
        try:
            await stdout.write(*pieces)
        finally:
            self._is_hidden = False

    @contextmanager
    def following(self, title: str, snapshot: Callable[[], Progress]) -> Iterator[None]:
        """Tells how a read is going for as long as the block runs."""
        telling = asyncio.create_task(self._follow(title, snapshot))
        try:
            yield
        finally:
            telling.cancel()
            self.erase()

    async def _follow(self, title: str, snapshot: Callable[[], Progress]) -> NoReturn:
        retrying = _Notice(self.say, "K2 is answering again.", after_s=0, every_s=10)
        behind = _Notice(self.say, f"Caught up with {title}.", after_s=2, every_s=30)
        waiting = _Notice(self.say, after_s=2, every_s=math.inf)
        was_live = False
        while True:
            await asyncio.sleep(_EVERY_S)
            progress = snapshot()
            retrying.update(_retrying(progress))
            behind.update(_behind(title, progress))
            waiting.update(_waiting(progress))
            if progress.phase is not Phase.LIVE:
                self.show(_bar(progress))
            elif self.is_watched and not was_live:
                self.say(f"Following {title}. Ctrl+C stops.")
            was_live = progress.phase is Phase.LIVE

    def _draw(self, text: str) -> None:
        with suppress(OSError):
            width = (os.get_terminal_size(2).columns or 80) - 1
            # Spaces erase the rest, since an old Windows console would print an escape sequence.
            print(f"\r{text.ljust(self._drawn)[:width]}\r", end="", file=sys.stderr, flush=True)
        self._drawn = len(text)


class _Notice:
    """Tells of a state once it has lasted a while, again now and then, and when it is over."""

    def __init__(self, say: Callable[[str], None], over: str = "", *, after_s: float, every_s: float) -> None:
        self._say, self._over, self._after_s, self._every_s = say, over, after_s, every_s
        self._since: float | None = None
        self._next_at = -math.inf
        self._was_told = False

    def update(self, text: str) -> None:
        now = time.monotonic()
        if not text:
            self._since = None
        elif self._since is None:
            self._since = now
        if self._since and now >= max(self._since + self._after_s, self._next_at):
            self._say(text)
            self._next_at, self._was_told = now + self._every_s, True
        elif self._was_told and not text:
            self._was_told = False
            if self._over:
                self._say(self._over)


def _retrying(progress: Progress) -> str:
    if not progress.trouble:
        return ""
    return f"Retrying: {progress.trouble.message}"


def _behind(title: str, progress: Progress) -> str:
    if not progress.behind:
        return ""
    text = f"Behind: records are coming to {title} faster than they can be read."
    if progress.newest_ms is not None:
        text += f" The newest so far is from {iso(progress.newest_ms)}."
    return text


def _waiting(progress: Progress) -> str:
    if not progress.unread:
        return ""
    return (
        f"Waiting: K2 is sending nothing, although by its lag up to {progress.unread:,} records are unread."
    )


def _bar(progress: Progress) -> str:
    parts = []
    if progress.fraction is not None:
        filled = round(progress.fraction * _BAR_CELLS)
        parts.append(f"{'━' * filled}{'┄' * (_BAR_CELLS - filled)} {progress.fraction:4.0%}")
    if progress.phase is Phase.SKIPPING:
        parts.append(f"skipped {plural(progress.skipped_batches, 'batch')}")
    else:
        parts.append(plural(progress.records, "record"))
    if progress.seconds_left is not None:
        parts.append(f"{format_duration(progress.seconds_left)} left")
    if progress.phase is Phase.SKIPPING:
        parts.append(format_price(progress.billed_bytes))
    if progress.reached_ms is not None:
        parts.append(f"at {iso(progress.reached_ms)[:16]}Z")
    if progress.rate:
        parts.append(f"{progress.rate:,.0f}/s")
    return " · ".join([*parts, format_size(progress.bytes)])


def closing_line(progress: Progress, matched: int | None) -> str:
    counts = f"{plural(progress.records, 'record')} read"
    if matched is not None:
        counts += f", {matched:,} matched"
    parts = [counts]
    if (covered := progress.covered) and covered.since_ms is not None:
        until = "now" if covered.until_ms is None else iso(covered.until_ms)
        parts.insert(0, f"{iso(covered.since_ms)} to {until}")
    if progress.bytes:
        parts.append(f"{format_size(progress.bytes)} downloaded ({format_price(progress.billed_bytes)})")
    if progress.skipped_batches:
        parts.append(f"{plural(progress.skipped_batches, 'older batch')} skipped")
    if progress.ending:
        parts.append(progress.ending)
    elif progress.error:
        parts.append("failed")
    else:
        parts.append("stopped")
    return " · ".join(parts)
