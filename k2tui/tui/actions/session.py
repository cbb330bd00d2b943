"""The keys that concern the whole app: its account, its look, its help and its end."""

from typing import TYPE_CHECKING

from textual.widget import Widget

from k2tui.config import Settings
from k2tui.errors import UsageError
from k2tui.questions import QUESTIONS
from k2tui.tui import help_pages
from k2tui.tui.actions.base import ActionGroup, command
from k2tui.tui.actions.reading import ReadActions
from k2tui.tui.actions.resuming import ResumeActions
from k2tui.tui.actions.sharing import ShareActions
from k2tui.tui.context import Outcome
from k2tui.tui.text import bindings_of, spelled
from k2tui.tui.widgets.detail.views import ContentView
from k2tui.tui.widgets.records_pane import message

if TYPE_CHECKING:
    from k2tui.tui.screens.connect import Connection


class SessionActions(ActionGroup):
    TITLE = "Everywhere"

    @command("P", "Switch profiles, or sign in")
    async def profiles(self) -> None:
        from k2tui.tui.screens.connect import ProfilesDialog

        workspace = self.workspace
        if self.context.launch.demo or self.context.launch.files:
            raise UsageError("Profiles are for your own account.", "Quit, and run k2tui with no command.")
        if workspace.settings.token is None:
            await self.begin()
            return
        dialog = ProfilesDialog(workspace.settings, workspace.paths, workspace.catalogue.budget)
        await self._use(await self.app.push_screen_wait(dialog))

    @command("ctrl+t", "Change the theme")
    async def theme(self) -> None:
        from k2tui.tui.screens.search import PickDialog, PickOption

        if self.app.no_color:
            raise UsageError("NO_COLOR is set, so every theme would look the same.")
        names = sorted(self.app.available_themes, key=lambda name: (not name.startswith("k2-"), name))
        notes = {self.app.theme: "in use"}
        options = [PickOption(name, name, notes.get(name, "")) for name in names]
        if name := await self.app.push_screen_wait(PickDialog[str]("Theme", options)):
            self.app.theme = name

    @command("question_mark,f1", "Show the help")
    def help(self) -> None:
        from k2tui.tui.screens.help import HelpDialog

        self.app.push_screen(HelpDialog(self._help_page(), self.context.screen))

    @command("ctrl+p", "Open the command palette")
    def palette(self) -> None:
        from k2tui.tui.actions import GROUPS
        from k2tui.tui.screens.search import PickDialog, PickOption

        async def run(chosen: tuple[Widget, str] | None) -> None:
            if chosen:
                pane, action = chosen
                if pane.can_focus:  # its key acts on what is under its cursor, so the user is taken there
                    pane.screen.set_focus(pane)
                await pane.run_action(action)

        options = [
            PickOption(prefix + binding.description, (pane, binding.action), spelled(binding.key)[0])
            for pane, prefix in self._panes().items()
            for binding in bindings_of(type(pane))
        ]
        for group in GROUPS:
            for title, action in group.palette_actions().items():
                options.append(PickOption(title, (self.context.screen, action)))
        for question in QUESTIONS.values():
            options.append(
                PickOption(f"Ask: {question.summary}", (self.context.screen, f"ask({question.name!r})"))
            )
        self.app.push_screen(PickDialog[tuple[Widget, str]]("Commands", options), run)

    @command("ctrl+z", "Suspend k2tui, and go back to the shell")
    def suspend(self) -> None:
        self.app.action_suspend_process()

    @command("q", "Quit, asking first if there is unsaved work")
    async def quit(self) -> None:
        if await self._may_leave("Quit?"):
            self.workspace.keeper.discard()
            self.quit_now()

    @command("ctrl+c", "Quit at once")
    def quit_now(self) -> None:
        self.app.exit(Outcome.QUIT)

    async def begin(self) -> None:
        """Opens what the run was started with. A run with no token starts by asking for one."""
        workspace = self.workspace
        if workspace.settings.token or self.context.launch.files:
            await self._open()
            return
        from k2tui.tui.screens.connect import ConnectDialog

        keys = ("P", "connect"), ("q", "quit")
        self.context.records.say(message("Not connected", "To look round first, run: k2tui demo", *keys))
        dialog = ConnectDialog(workspace.settings, workspace.paths, workspace.catalogue.budget)
        await self._use(await self.app.push_screen_wait(dialog))

    async def _open(self) -> None:
        resumed = self.context.launch.resumed
        if resumed and not self.workspace.keeper.has_taken_over:
            await ResumeActions(self.context).reopen(resumed)
        else:
            await ReadActions(self.context).begin()

    def _help_page(self) -> help_pages.HelpPage:
        context = self.context
        sidebar = context.sidebar
        if context.records.box.has_focus_within:
            return help_pages.FILTER
        if context.records.histogram.has_focus:
            return help_pages.HISTOGRAM
        if context.detail.has_focus_within:
            return help_pages.RECORD
        if sidebar and sidebar.subscriptions.has_focus:
            return help_pages.SUBSCRIPTIONS
        if sidebar and (sidebar.streams.has_focus or self.workspace.view is None):
            return help_pages.STREAMS
        return help_pages.RECORDS

    def _panes(self) -> dict[Widget, str]:
        """Returns everything that has keys for the palette, each with the start of its titles."""
        context = self.context
        panes = dict.fromkeys((context.screen, context.records.table, context.records.box), "")
        panes |= dict.fromkeys((context.detail, context.detail.query_one(ContentView)), "Record: ")
        panes[context.records.histogram] = "Histogram: "
        if sidebar := context.sidebar:
            panes |= dict.fromkeys((sidebar.streams, sidebar.subscriptions), "")
        return panes

    async def _may_leave(self, question: str) -> bool:
        return await ShareActions(self.context).may_drop(self.workspace.feeds, question)

    async def _use(self, connection: "Connection | None") -> None:
        if connection and not await self._may_leave("Leave this account?"):
            return
        if isinstance(connection, Settings):
            await self.workspace.connect(connection)
            self.sidebar.connect(self.workspace.catalogue)
            await self._open()
        elif connection:
            self.workspace.keeper.discard()
            self.app.exit(Outcome.DEMO)
