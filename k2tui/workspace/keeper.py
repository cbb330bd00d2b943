"""Keeps a workspace's unsaved marks and notes on disk while there are any, however the process then ends."""

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from k2tui.capture.visible import visible_text
from k2tui.filters import Filter
from k2tui.model import Masking, MaskKey, Window
from k2tui.reading import Plan
from k2tui.temporary.journal import RunFolder, new_run_id
from k2tui.workspace.feed import Feed, FileFeed, MissingFeed
from k2tui.workspace.resume_file import VERSION, EndedRun, KeptRun, KeptStream, KeptTab, write_run
from k2tui.workspace.view import View

if TYPE_CHECKING:
    from k2tui.workspace.workspace import Workspace

_CHECK_EVERY_S = 0.2


class RunKeeper:
    """Writes the file whenever what it holds has changed, and deletes it when nothing is unsaved."""

    def __init__(self, workspace: "Workspace", tell: Callable[[str], None]) -> None:
        self._workspace = workspace
        self._tell = tell
        self._folder = RunFolder(workspace.paths.resume, new_run_id())
        self.has_taken_over = False
        self._written = b""
        self._resumed: EndedRun | None = None
        self._is_discarded = False
        self._has_failed = False
        self._secret_filters: set[Filter] = set()
        self._cleared_filters: dict[Filter, int] = {}  # with the number of matches that showed no secret

    @property
    def is_keeping(self) -> bool:
        """Whether there is unsaved work, and its file can be written."""
        return self._has_work and not self._has_failed

    @property
    def _has_work(self) -> bool:
        return not self._is_discarded and any(feed.marks.has_unsaved_work for feed in self._workspace.feeds)

    def start(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_CHECK_EVERY_S, self._tick)

    def stop(self) -> None:
        """Writes the last changes, and leaves the file for another run to resume."""
        self._timer.cancel()
        try:
            self.update()
        finally:
            self._folder.release(keep_contents=True)

    def take_over(self, resumed: EndedRun) -> None:
        """Deletes an ended run's file, once its marks are in this run's own."""
        self.has_taken_over = True
        self._resumed = resumed
        self.update()

    def discard(self) -> None:
        """Deletes the file for good, as the user has chosen to quit without saving."""
        self._is_discarded = True
        self.update()

    def update(self) -> None:
        data = b""
        if self._has_work:
            data = self._encoded_run()
        try:
            if data and data != self._written:
                write_run(self._folder, data)
            elif self._written and not data:
                self._folder.release(keep_contents=False)
        except OSError as error:
            if not self._has_failed:
                cause = f"Cannot write in {self._folder.path.parent}: {error.strerror}."
                self._tell(f"{cause} Your notes will be lost if k2tui is killed, so save them with S.")
            self._has_failed = True
            return
        self._written = data
        self._has_failed = False
        if self._resumed:
            self._resumed.folder.release(keep_contents=False)
            self._resumed = None

    def _tick(self) -> None:
        self.start()  # first, so that an error here does not end the keeping of later notes
        self.update()

    def _encoded_run(self) -> bytes:
        workspace, settings = self._workspace, self._workspace.settings
        run = KeptRun(
            VERSION,
            os.getpid(),
            list(map(self._kept_stream, workspace.feeds)),
            profile=settings.profile,
            account_id=settings.account_id,
            api_base_url=settings.api_base_url,
            read_only=settings.read_only,
            mask=workspace.masking is not None,
            mask_fields=tuple(dict.fromkeys(workspace.mask_fields)),
            file_times=workspace.file_times,
        )
        if workspace.all:
            run = replace(run, all_tab=self._kept_tab(workspace.all))
        if workspace.view:
            run = replace(run, current=workspace.views.index(workspace.view))
        return msgspec.json.format(msgspec.json.encode(run))

    def _kept_stream(self, feed: Feed) -> KeptStream:
        marks = feed.marks.kept(by_row=isinstance(feed, FileFeed))
        marks = [replace(mark, note=self._without_token(mark.note)) for mark in marks]
        kept = KeptStream(feed.title, tab=self._kept_tab(self._workspace.view_of(feed)), marks=marks)
        if isinstance(feed, MissingFeed):
            return replace(feed.kept, tab=kept.tab, marks=marks)
        if feed.decoding.unmasked != feed.stream.saved.decoding:
            kept = replace(kept, decoding=feed.decoding.unmasked)
        if isinstance(feed, FileFeed):
            return replace(kept, file=feed.file.absolute_name)
        assert feed.target
        if feed.target.endpoint == self._workspace.settings.endpoint:
            kept = replace(kept, endpoint=feed.target.endpoint)
        return replace(kept, stream_id=feed.target.id, plan=_plan_to_read_again(feed))

    def _kept_tab(self, view: View) -> KeptTab:
        tab = KeptTab()
        if view.chosen_columns is not None:
            masking = self._masking()
            names = [str(column) for column in view.chosen_columns]
            tab = replace(tab, columns=[name for name in names if visible_text(name, masking) == name])
        if not view.has_own_filter:
            return tab
        if view.filter.is_empty:
            return replace(tab, filter="")
        self._check_filter(view)
        if view.filter in self._secret_filters:
            return replace(tab, had_secret_filter=True)
        if view.filter in self._cleared_filters:
            return replace(tab, filter=view.filter.expanded)
        return tab

    def _check_filter(self, view: View) -> None:
        """Decides whether the filter may be kept. A new one stays undecided while its matches are sought."""
        from k2tui.workspace.secret_filters import MOST_MATCHES_READ, has_recognised_secret, secrets_sought

        wanted, search = view.filter, view.search.snapshot()
        matches = min(search.matches, MOST_MATCHES_READ)
        if wanted in self._secret_filters or matches <= self._cleared_filters.get(wanted, -1):
            return
        masking = self._masking()
        has_token = self._without_token(wanted.expanded) != wanted.expanded
        if has_token or has_recognised_secret(wanted, masking):
            self._secret_filters.add(wanted)
        elif search.done or matches == MOST_MATCHES_READ:
            if secrets_sought(view, masking):
                self._secret_filters.add(wanted)
            else:
                self._cleared_filters[wanted] = matches

    def _masking(self) -> Masking:
        """Only whether a value is masked matters here, so any key will do."""
        from k2tui.filters.pseudonyms import masked_fields

        return Masking(MaskKey(bytes(32)), masked_fields(self._workspace.mask_fields))

    def _without_token(self, text: str) -> str:
        if token := self._workspace.settings.token:
            return text.replace(token.reveal(), "***")
        return text


def _plan_to_read_again(feed: Feed) -> Plan:
    """Returns a replay of the time that the feed holds. For a tail, that starts at its oldest record."""
    if feed.plan.replay and not feed.capture.first_row:
        return feed.plan
    starts = [feed.window.since_ms]
    if feed.capture.span:
        starts.append(feed.capture.span[0])
    known = [start for start in starts if start is not None]
    if not known:
        return feed.plan
    return replace(feed.plan, window=Window(min(known), feed.plan.window.until_ms), replay=True)
