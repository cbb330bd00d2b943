"""Keeps the streams and subscriptions panes in step with the account, and carries out what they ask for."""

import asyncio
from dataclasses import dataclass

from textual import on, work
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.lag import LagWatch
from k2tui.errors import AccessDenied, ConfigError, K2tuiError, ServiceError, UsageError
from k2tui.model import Permission, Subscription
from k2tui.temporary import TempResources
from k2tui.tui.notices import reporting
from k2tui.tui.widgets.streams import StreamsPane
from k2tui.tui.widgets.subscriptions import SubscriptionsPane
from k2tui.tui.workarounds import after_first_frame

_RETRY_SECONDS = 60


def no_stream_chosen() -> UsageError:
    return UsageError("No stream is chosen.", "Choose one in the streams pane, where O takes an id.")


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

    def __init__(self, catalogue: Catalogue, resources: TempResources) -> None:
        super().__init__()
        self.streams = StreamsPane()
        self.subscriptions = SubscriptionsPane(resources.id)
        self._catalogue = catalogue
        self._resources = resources
        self._lag = LagWatch(catalogue)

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

    def compose(self) -> ComposeResult:
        yield self.streams
        yield self.subscriptions

    def on_mount(self) -> None:
        self.set_interval(0.1, self._show_lag)
        after_first_frame(self, self._start)  # the first request loads httpx, which is slow

    def connect(self, catalogue: Catalogue) -> None:
        self._catalogue, self._lag = catalogue, LagWatch(catalogue)
        self.reading = None
        self.streams.show(None)
        self._start()

    def reload(self) -> None:
        self._list_streams()
        self._lag.refresh()

    @work(group="dialog")
    async def clean_up(self, target: Target | None = None) -> None:
        from k2tui.tui.screens.cleanup import CleanUpDialog

        with reporting(self):
            dialog = CleanUpDialog(
                self._catalogue, self._resources, target or self._stream(), self.streams.items
            )
            await self.app.push_screen_wait(dialog)
            self._lag.refresh()
            for freed in dialog.freed:
                self.post_message(self.Freed(freed))

    def _start(self) -> None:
        self._list_streams()
        self._watch_lag()

    @work(group="lag", exclusive=True)
    async def _watch_lag(self) -> None:
        await self._lag.run()

    @work(group="streams", exclusive=True)
    async def _list_streams(self, then_select: str = "") -> None:
        while True:
            try:
                streams = await self._catalogue.streams()
                break
            except K2tuiError as error:
                self.streams.show(self.streams.listed, error)
                if not (isinstance(error, ServiceError) and error.retryable):
                    return
                await asyncio.sleep(error.retry_after or _RETRY_SECONDS)
        targets = [self._catalogue.target(stream) for stream in streams]
        self.streams.show(targets)
        self.streams.select(then_select)
        self._show_lag()

    def _show_lag(self) -> None:
        self._lag.watch(self.selected)
        if (view := self._lag.snapshot()) is not self.subscriptions.view:
            self.subscriptions.show(view)

    def _stream(self) -> Target:
        if self.selected is None:
            raise no_stream_chosen()
        return self.selected

    @on(SubscriptionsPane.Asked)
    @work(group="dialog")
    async def _act_on_subscriptions(self, asked: SubscriptionsPane.Asked) -> None:
        from k2tui.tui.screens.subscription_forms import SubscriptionForm, delete_subscriptions

        with reporting(self):
            # The pane's own stream, which the cursor may have left a moment ago.
            target, pane = self.subscriptions.view.target or self._stream(), self.subscriptions
            if asked.action == "locate" and pane.current:
                if isinstance(pane.view.lag_problem, AccessDenied | ConfigError):
                    needs = f"Lag needs an account and a token with {Permission.CONFIG_READ}."
                    raise UsageError("A consumer's place is worked out from its lag.", needs)
                self.post_message(self.SubscriptionOpened(target, pane.current))
            elif asked.action == "create":
                self._catalogue.require_writable("create a subscription")
                if await self.app.push_screen_wait(SubscriptionForm(self._catalogue, target, pane.items)):
                    self._lag.refresh()
            elif asked.action == "delete" and pane.chosen:
                chosen = [(target, each) for each in pane.chosen]
                await delete_subscriptions(self.app, self._catalogue, self._resources, chosen, self._removed)

    def _removed(self, _: object) -> None:
        self._lag.refresh()

    @on(StreamsPane.Asked)
    @work(group="dialog")
    async def _act_on_streams(self, asked: StreamsPane.Asked) -> None:
        from k2tui.tui.screens.stream_forms import OpenStreamForm, StreamForm, delete_stream

        catalogue, show = self._catalogue, self.app.push_screen_wait
        with reporting(self):
            if asked.action == "read" and self.selected:
                self.post_message(self.StreamOpened(self.selected))
            elif asked.action in ("read", "find"):
                if target := await show(OpenStreamForm(catalogue, self.names)):
                    self.post_message(self.StreamOpened(target))
            elif asked.action == "delete":
                if await delete_stream(self.app, catalogue, target := self._stream()):
                    self.streams.forget(target)
            else:
                catalogue.require_writable(f"{asked.action} a stream")
                old = await catalogue.stream(self._stream()) if asked.action == "change" else None
                if stream := await show(StreamForm(catalogue, old)):
                    self._list_streams(then_select=stream.id)
