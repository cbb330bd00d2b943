"""The key that follows a value through every stream."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing

from k2tui.account.catalogue import Target
from k2tui.errors import K2tuiError, UsageError
from k2tui.filters import with_window
from k2tui.filters.editing import only_value
from k2tui.model import Window
from k2tui.reading import Phase
from k2tui.tui.actions.base import ActionGroup, command
from k2tui.workspace.view import View

_POLL_SECONDS = 0.1
_CATCHING_UP = (Phase.STARTING, Phase.SKIPPING, Phase.REPLAYING)


class FollowActions(ActionGroup):
    TITLE = "Search"

    @command("asterisk", "Follow the selected value, or the filter's, and the ids that it leads to")
    async def follow(self) -> None:
        self.require_valid_filter()
        view = self.view
        if view.trail and not self.context.detail.subject:
            await self._edit_trail(view)
        else:
            await self._start_trail(view, self._value())

    async def _start_trail(self, view: View, value: str) -> None:
        from k2tui.tui.screens.replay import FindDialog
        from k2tui.workspace.trail import LiveTrail

        workspace = self.workspace
        origin = view.selected
        bounds = view.filter.window
        window = self.feed.window & bounds
        targets = await self._every_stream()
        if unread := [target for target in targets if not workspace.holds(target, window)]:
            dialog = FindDialog(workspace.catalogue, unread, window, self.context.zone, value)
            if not (plan := await self.app.push_screen_wait(dialog)):
                return
            for target in [target for target in targets if not workspace.holds(target, plan.window)]:
                workspace.read(target, plan)
            if plan.window != window:
                bounds = Window()
        self.context.show(workspace.views[0])
        if origin and origin.feed in self.view.feeds:
            self.view.viewport.rest_on(origin)
        trail = self.view.last_trail = LiveTrail(value)
        self.context.set_filter(with_window(trail.latest.filter, bounds, {}))
        self._keep_following(self.view)

    async def _edit_trail(self, view: View) -> None:
        from k2tui.tui.screens.trail import TrailDialog

        trail = view.last_trail
        assert trail
        if value := await self.app.push_screen_wait(TrailDialog(trail.latest)):
            if trail.given == [value]:
                raise UsageError("The trail starts from this value.", "Press ctrl+l to leave the trail.")
            trail.toggle(value)
            self._keep_following(view)

    def _keep_following(self, view: View) -> None:
        self.context.screen.run_worker(self._widen_filter(view), group="trail", exclusive=True)

    async def _widen_filter(self, view: View) -> None:
        """Puts each hop's ids into the filter, for as long as the user leaves the trail's term there."""
        trail = view.last_trail
        assert trail

        def is_wanted() -> bool:
            return view in self.workspace.views and view.trail is trail

        # Whether an id is shared cannot be judged from a part of the records.
        while is_wanted() and any(feed.snapshot().phase in _CATCHING_UP for feed in view.feeds):
            await asyncio.sleep(_POLL_SECONDS)
        if not is_wanted():
            return
        async with aclosing(trail.trails(view.search)) as hops:
            async for latest in hops:
                while is_wanted() and not self._may_change_filter(view):
                    await asyncio.sleep(_POLL_SECONDS)
                if not is_wanted():
                    return
                text = view.filter.text.replace(trail.latest.filter, latest.filter)
                trail.latest = latest
                if text != view.filter.text:
                    self.context.set_filter(text)
                self.context.redraw()

    def _may_change_filter(self, view: View) -> bool:
        """Not while the user types one, has another tab on show, or is asking a question of the matches."""
        box = self.context.records.box
        is_on_show = self.workspace.view is view and self.context.screen.is_active
        return is_on_show and not box.has_focus_within and not box.error

    def _value(self) -> str:
        from k2tui.query.trails.follower import check_value

        subject = self.context.detail.subject
        value = subject.text if subject else only_value(self.view.filter)
        if not value.strip():
            raise UsageError(
                "There is no value to follow.", "Open a record, and move to a header or a field."
            )
        check_value(value)
        return value

    async def _every_stream(self) -> Sequence[Target]:
        if (sidebar := self.context.sidebar) is None:
            return []
        try:
            return sidebar.streams.listed or await self.workspace.catalogue.all_targets()
        except K2tuiError as error:
            self.app.notify(f"Only the open streams are searched. {error.message}", severity="warning")
            return []
