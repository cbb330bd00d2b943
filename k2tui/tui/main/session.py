"""The commands that concern the whole app: its account, its look, its help and its end."""

from typing import TYPE_CHECKING

from k2tui.config import Settings
from k2tui.errors import UsageError
from k2tui.tui.launch import Outcome
from k2tui.tui.main.commands import Desk, Group, command
from k2tui.tui.main.reading import Reading
from k2tui.tui.widgets.records import notes

if TYPE_CHECKING:
    from k2tui.tui.screens.connect import Connection


class Session(Group):
    TITLE = "Everywhere"

    def __init__(self, desk: Desk, reading: Reading) -> None:
        super().__init__(desk)
        self._reading = reading

    @command("P", "Switch profiles, or sign in")
    async def profiles(self) -> None:
        from k2tui.tui.screens.profiles import ProfilesDialog

        workspace = self.desk.workspace
        if self.desk.launch.demo or self.desk.launch.file:
            raise UsageError("Profiles are for your own account.", "Quit, and run k2tui with no command.")
        if workspace.settings.token is None:
            await self.begin()
            return
        dialog = ProfilesDialog(workspace.settings, workspace.paths, workspace.catalogue.budget)
        await self._use(await self.app.push_screen_wait(dialog))

    @command("ctrl+t", "Change the theme")
    def theme(self) -> None:
        if self.app.no_color:
            raise UsageError("NO_COLOR is set, so every theme would look the same.")
        self.app.search_themes()

    @command("question_mark,f1", "Show the help")
    def help(self) -> None:
        from k2tui.tui.screens.help import HelpDialog

        self.app.push_screen(HelpDialog())

    @command("ctrl+p", "Open the command palette")
    def palette(self) -> None:
        self.app.action_command_palette()

    @command("q,ctrl+c", "Quit, and delete k2tui's subscription and capture")
    def quit(self) -> None:
        self.app.exit(Outcome.QUIT)

    async def begin(self) -> None:
        """A run with no token starts by asking for one."""
        workspace = self.desk.workspace
        if workspace.settings.token or self.desk.launch.file:
            await self._reading.begin()
            return
        from k2tui.tui.screens.connect import ConnectDialog

        hints = ("P", "connect"), ("q", "quit")
        self.desk.records.detach(
            notes.message("Not connected", "To look round first, run: k2tui demo", *hints)
        )
        dialog = ConnectDialog(workspace.settings, workspace.paths, workspace.catalogue.budget)
        await self._use(await self.app.push_screen_wait(dialog))

    async def _use(self, connection: "Connection | None") -> None:
        if connection and not await self._reading.may_discard("Leave this read?", "Leave"):
            return
        if isinstance(connection, Settings):
            self._reading.close()
            await self.desk.workspace.connect(connection)
            self.sidebar.connect(self.desk.workspace.catalogue)
            await self._reading.begin()
        elif connection:
            self.app.exit(Outcome.DEMO)
