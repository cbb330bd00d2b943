"""The commands that start, stop and steer a read."""

import asyncio
from contextlib import suppress

from k2tui.account.catalogue import Target
from k2tui.errors import K2tuiError, TooManySubscriptions, UsageError
from k2tui.model import Decoding, Subscription
from k2tui.reading import Phase, Plan, Progress
from k2tui.tui.main.commands import Desk, Group, command
from k2tui.tui.sidebar import no_stream_chosen
from k2tui.tui.text import explain
from k2tui.tui.widgets.records import notes
from k2tui.tui.widgets.records.viewport import Place
from k2tui.units import format_size, plural
from k2tui.workspace.feed import Feed
from k2tui.workspace.position import not_reading

_DEAR_BYTES = 100_000_000  # a capture that took this much to download is not thrown away unasked
_NAMING_S = 2
_ENDED = (Phase.FINISHED, Phase.FAILED)


class Reading(Group):
    TITLE = "Read"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._has_read = False
        self._crowded_out: Feed | None = None

    @command("t", "Tail the stream")
    async def tail(self) -> None:
        target, feed = self._required_stream(), self._feed_of(self.stream)
        if feed and feed.snapshot().phase is Phase.LIVE:
            self.desk.records.table.action_last()
            self.desk.screen.set_focus(self.desk.records.table)
        elif await self.may_discard():
            await self._read(target, Plan())

    @command("r", "Replay the stream, from a time that you give")
    async def replay(self) -> None:
        from k2tui.tui.screens.replay import ReplayDialog

        target, records = self._required_stream(), self.desk.records
        dialog = ReplayDialog(target, records.box.filter.window, records.table.zone, loss=self._loss())
        if plan := await self.app.push_screen_wait(dialog):
            await self._read(target, plan)

    @command("s", "Stop reading, or resume")
    def stop(self) -> None:
        phase = self.feed.snapshot().phase
        if self.feed.target is None:
            raise UsageError("Only the read of a stream can be stopped.")
        if phase in _ENDED:
            raise UsageError("This read has ended.", "Press t to tail, or r to replay.")
        (self.feed.resume if phase is Phase.STOPPED else self.feed.stop)()

    @command("ctrl+r", "Refresh the streams and subscriptions")
    def refresh(self) -> None:
        self.sidebar.reload()

    @command("C", "Clean up abandoned subscriptions")
    def clean_up(self) -> None:
        self.sidebar.clean_up(self.stream)

    async def begin(self) -> None:
        """Opens the file or the stream that the run was started with, if there is one."""
        desk, settings = self.desk, self.desk.workspace.settings
        try:
            if desk.launch.file:
                self._show(await desk.workspace.open_file(desk.launch.file))
            elif settings.stream or settings.endpoint:
                desk.records.detach(notes.message("Finding the stream…"))
                target = await desk.workspace.catalogue.resolve()
                with suppress(TimeoutError):  # an id is enough to read by
                    target = await asyncio.wait_for(desk.workspace.catalogue.describe(target), _NAMING_S)
                await self.open(target)
            else:
                self.close()
        except K2tuiError as error:
            self.close()
            desk.records.table.say(explain(error))

    async def open(self, target: Target) -> None:
        """Goes to the stream's records, and starts a read unless one of it is on screen."""
        if (feed := self._feed_of(target)) and (feed.capture or feed.snapshot().phase not in _ENDED):
            self.desk.screen.set_focus(self.desk.records.table)
        elif await self.may_discard():
            await self._read(target, Plan() if self._has_read else self.desk.launch.plan)

    def close(self) -> None:
        hints = ("enter", "read"), ("r", "replay"), ("?", "help")
        self.desk.records.detach(notes.message("Choose a stream", "Nothing is read until you ask.", *hints))
        self.desk.workspace.close_feed()
        self.desk.screen.remove_class("-reading")
        if sidebar := self.desk.sidebar:
            sidebar.reading = None
            self.focus_sidebar(sidebar.streams)

    def notice(self, progress: Progress) -> None:
        """A stream with no place for our subscription leads straight to its clean-up."""
        if isinstance(progress.error, TooManySubscriptions) and self._crowded_out is not self.feed:
            self._crowded_out = self.feed
            self.sidebar.clean_up(self.feed.target)

    async def try_again(self, freed: Target) -> None:
        if (feed := self._feed_of(freed)) and feed is self._crowded_out and not feed.capture:
            await self._read(freed, feed.plan)

    async def locate(self, target: Target, subscription: Subscription) -> None:
        from k2tui.tui.screens.dialog import Confirm

        feed = self._feed_of(target)
        position = await feed.locate(subscription.id) if feed else not_reading()
        while position.replay:
            offer = f"{position.message}\n\nReplay {target.name} to find it? {self._loss()}"
            if not await self.app.push_screen_wait(
                Confirm(f"Where is {subscription.name}?", offer, "Replay")
            ):
                return
            feed = await self._read(target, position.replay)
            while feed is self.desk.records.feed and feed.snapshot().phase not in (Phase.LIVE, *_ENDED):
                await asyncio.sleep(0.05)
            if feed is not self.desk.records.feed or feed.snapshot().phase in _ENDED:
                return
            position = await feed.locate(subscription.id)
        if position.row is None:
            self.app.notify(position.message)
        elif feed is self.desk.records.feed:
            label = f"{subscription.name} is {'about ' if position.approximate else ''}here"
            self.viewport.place = Place(position.row, label, position.message)
            self.desk.records.reveal(position.row)
            self.desk.screen.set_focus(self.desk.records.table)

    async def may_discard(self, question: str = "Start a new read?", action: str = "Read") -> bool:
        if not (loss := self._loss()):
            return True
        from k2tui.tui.screens.dialog import Confirm

        return bool(await self.app.push_screen_wait(Confirm(question, loss, action, danger=True)))

    async def _read(self, target: Target, plan: Plan) -> Feed:
        feed = await self.desk.workspace.read(target, plan)
        self.sidebar.reading = target
        self._show(feed)
        return feed

    def _show(self, feed: Feed) -> None:
        self.desk.records.attach(feed, Decoding() if self._has_read else self.desk.launch.decoding)
        self._has_read = True
        self.desk.screen.add_class("-reading")
        if not self.desk.records.box.has_focus_within:
            self.desk.screen.set_focus(self.desk.records.table)

    def _required_stream(self) -> Target:
        if self.sidebar and (target := self.stream):
            return target
        raise no_stream_chosen()

    def _feed_of(self, target: Target | None) -> Feed | None:
        feed = self.desk.records.feed
        return feed if feed and feed.target and target and feed.target.id == target.id else None

    def _loss(self) -> str:
        """What a new read would throw away, if the user would miss it."""
        feed, view = self.desk.records.feed, self.desk.records.table.viewport
        if feed is None or view is None or not (view.marks or feed.snapshot().bytes >= _DEAR_BYTES):
            return ""
        marks = f", and your {plural(len(view.marks), 'mark')}" if view.marks else ""
        records, size = plural(len(feed.capture), "record"), format_size(feed.snapshot().bytes)
        return f"This drops the {records} captured from {feed.title} ({size}){marks}."
