"""Keeps the streams and subscriptions panes in step with the account, and carries out what they ask for."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from textual import on, work
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.health import AccountHealth
from k2tui.account.lag import LAG_NEEDS, LagMonitor
from k2tui.account.monitor import HealthMonitor
from k2tui.account.traffic import LiveCapture
from k2tui.errors import K2tuiError, ServiceError, UsageError
from k2tui.model import Subscription
from k2tui.temporary import TempResources
from k2tui.tui.widgets.streams import StreamsPane
from k2tui.tui.widgets.subscriptions import SubscriptionsPane
from k2tui.tui.workarounds import after_first_frame
from k2tui.workspace.feed import Feed

_RETRY_SECONDS = 60
_REDRAW_SECONDS = 5


class Sidebar(Vertical):
    @dataclass
    class StreamOpened(Message):
        target: Target

    @dataclass
    class SubscriptionOpened(Message):
        target: Target
        subscription: Subscription

    @dataclass
    class Freed(Message):
        """A clean-up has deleted some of this stream's subscriptions."""

        target: Target

    def __init__(
        self, catalogue: Catalogue, resources: TempResources, feeds: Callable[[], Sequence[Feed]] = tuple
    ) -> None:
        """`feeds` gives the streams that are open."""
        super().__init__()
        self.streams = StreamsPane()
        self.subscriptions = SubscriptionsPane(resources.id)
        self._resources = resources
        self._feeds = feeds
        self._is_health_open = False
        self._use(catalogue)

    @property
    def selected(self) -> Target | None:
        return self.streams.current

    @property
    def names(self) -> list[str]:
        return [target.name for target in self.streams.items]

    @property
    def reading(self) -> Target | None:
        return self.streams.reading

    @reading.setter
    def reading(self, target: Target | None) -> None:
        self.streams.show_reading(target)

    def require_selected(self) -> Target:
        if self.selected is None:
            raise UsageError("No stream is chosen.", "Choose one in the streams pane, where O takes an id.")
        return self.selected

    def compose(self) -> ComposeResult:
        yield self.streams
        yield self.subscriptions

    def on_mount(self) -> None:
        self.set_interval(0.1, self._show_health)
        after_first_frame(self, self._start)  # the first request loads httpx, which is slow

    def connect(self, catalogue: Catalogue) -> None:
        self._use(catalogue)
        self.reading = None
        self.streams.show(None)
        self._start()

    def reload(self) -> None:
        self._list_streams()
        targets = [self.selected] if self.selected else []
        self._monitor.refresh(targets)

    @work(group="dialog")
    async def clean_up(self, target: Target | None = None) -> None:
        from k2tui.tui.screens.cleanup import CleanUpDialog

        target = target or self.require_selected()
        dialog = CleanUpDialog(self._catalogue, self._resources, target, self.streams.items)
        await self.app.push_screen_wait(dialog)
        self._monitor.refresh(dialog.freed)
        for freed in dialog.freed:
            self.post_message(self.Freed(freed))

    async def open_health(self) -> None:
        """Shows the health screen, and then goes where the user chose. Call it in a worker."""
        from k2tui.tui.screens.health import HealthDialog

        if not self.streams.items and (self.streams.problem or self.streams.listed is not None):
            raise self.streams.problem or UsageError("The account has no streams.", "Create one with a.")
        self._is_health_open = True
        try:
            row = await self.app.push_screen_wait(
                HealthDialog(lambda: self._health, lambda: self._monitor.refresh(self.streams.items))
            )
        finally:
            self._is_health_open = False
        if row is None:
            return
        target = row.stream.target
        self.streams.select(target.id)
        if row.leaks:
            self.clean_up(target)
        elif row.only and row.is_behind:
            self.post_message(self.SubscriptionOpened(target, row.only.subscription))
        else:
            self.post_message(self.StreamOpened(target))

    def _use(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._monitor = HealthMonitor(catalogue, self._resources, LagMonitor(catalogue), self._live_captures)
        self._health = AccountHealth()
        self._shown: object = None

    def _start(self) -> None:
        self._list_streams()
        self._run_monitor()

    @work(group="health", exclusive=True)
    async def _run_monitor(self) -> None:
        await self._monitor.run()

    def _live_captures(self) -> dict[str, LiveCapture]:
        """Returns the captures that are tailing and up to date, by stream id, to count traffic from."""
        captures = {}
        for feed in self._feeds():
            progress = feed.snapshot()
            covered = progress.covered
            is_current = not (progress.behind or progress.trouble or progress.unread or progress.error)
            if feed.target and covered and covered.until_ms is None and is_current:
                oldest_ms = self._catalogue.clock.now_ms()
                if span := feed.capture.span:
                    oldest_ms = span[0]
                captures[feed.target.id] = LiveCapture(feed.capture, covered.since_ms or oldest_ms)
        return captures

    @work(group="streams", exclusive=True)
    async def _list_streams(self, then_select: str = "") -> None:
        while True:
            try:
                targets = await self._catalogue.all_targets()
                break
            except K2tuiError as error:
                self.streams.show(self.streams.listed, error)
                if not (isinstance(error, ServiceError) and error.retryable):
                    return
                await asyncio.sleep(error.retry_after or _RETRY_SECONDS)
        self.streams.show(targets)
        self.streams.select(then_select)
        self._show_health()

    def _show_health(self) -> None:
        targets = self.streams.items
        selected = self.selected
        self._monitor.lag.watch(targets, selected, trends=self._is_health_open)
        open_ids = {feed.target.id for feed in self._feeds() if feed.target}
        # The panes show how old their figures are, so they are redrawn even when nothing else changes.
        period_s = 1 if self._is_health_open else _REDRAW_SECONDS
        tick = time.monotonic() // period_s
        inputs = (self._monitor.changes, targets, open_ids, tick)
        if inputs != self._shown:
            self._shown = inputs
            self._health = self._monitor.snapshot()
            self.streams.show_health(self._health, open_ids)
        stream = self._health.streams.get(selected.id) if selected else None
        if stream is not self.subscriptions.stream:
            self.subscriptions.show(stream)

    @on(SubscriptionsPane.Asked)
    @work(group="dialog")
    async def _act_on_subscriptions(self, asked: SubscriptionsPane.Asked) -> None:
        from k2tui.tui.screens.account_forms import SubscriptionForm, delete_subscriptions

        pane = self.subscriptions
        # The pane's own stream, which the cursor may have left a moment ago.
        target = pane.stream.target if pane.stream else self.require_selected()

        def refresh(_: object = None) -> None:
            self._monitor.refresh([target])

        if asked.action == "locate" and pane.stream and pane.current:
            if pane.stream.view.is_lag_denied:
                raise UsageError("A consumer's place is worked out from its lag.", LAG_NEEDS)
            self.post_message(self.SubscriptionOpened(target, pane.current.subscription))
        elif asked.action == "create":
            self._catalogue.require_writable("create a subscription")
            existing = [item.subscription for item in pane.items]
            if await self.app.push_screen_wait(SubscriptionForm(self._catalogue, target, existing)):
                refresh()
        elif asked.action == "delete" and pane.chosen:
            chosen = [(target, subscription) for subscription in pane.chosen]
            await delete_subscriptions(self.app, self._catalogue, self._resources, chosen, refresh)

    @on(StreamsPane.Asked)
    @work(group="dialog")
    async def _act_on_streams(self, asked: StreamsPane.Asked) -> None:
        from k2tui.tui.screens.account_forms import OpenStreamForm, StreamForm, delete_stream

        catalogue = self._catalogue
        show = self.app.push_screen_wait
        if asked.action == "read" and self.selected:
            self.post_message(self.StreamOpened(self.selected))
        elif asked.action in ("read", "find"):
            if target := await show(OpenStreamForm(catalogue, self.names)):
                self.post_message(self.StreamOpened(target))
        elif asked.action == "delete":
            target = self.require_selected()
            if await delete_stream(self.app, catalogue, target):
                self.streams.forget(target)
        else:
            catalogue.require_writable(f"{asked.action} a stream")
            old = None
            if asked.action == "change":
                old = await catalogue.stream(self.require_selected())
            if stream := await show(StreamForm(catalogue, old)):
                self._list_streams(then_select=stream.id)
