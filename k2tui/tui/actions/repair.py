"""The key that gets a consumer past a record, or back to one."""

from k2tui.account.source import source_of
from k2tui.errors import UsageError
from k2tui.reading import Placement, Placer
from k2tui.tui.actions.base import ActionGroup, command
from k2tui.workspace.position import start_point


class RepairActions(ActionGroup):
    TITLE = "Read"

    @command("B", "Begin a new subscription at this record, or just after it")
    async def begin_subscription(self) -> None:
        from k2tui.tui.screens.start_subscription import StartForm, SwitchOver, placing_dialog

        workspace, sidebar, (feed, row) = self.workspace, self.sidebar, self.selected
        if feed.target is None:
            raise UsageError("That record is from a file.", "Open its stream to start a subscription there.")
        workspace.catalogue.require_writable("create a subscription")
        place = self.view.viewport.place
        stuck = place.name if place and place.ref.feed is feed else None
        record = self.selected.record
        chosen = await self.app.push_screen_wait(
            StartForm(workspace.catalogue, feed.target, record, self.context.zone, stuck)
        )
        if not chosen:
            return
        name, after = chosen
        source = source_of(workspace.catalogue, workspace.resources, feed.target)
        placer = Placer(source, name, start_point(feed.capture, row, after=after))
        placement: Placement | None = await self.app.push_screen_wait(
            placing_dialog(name, placer, workspace.finish_before_exit)
        )
        sidebar.reload()
        if placement:
            await self.app.push_screen_wait(SwitchOver(name, placement, stuck))
