"""The dialog that switches between saved profiles, and adds and forgets them."""

from functools import partial
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content

from k2tui.api import RequestBudget
from k2tui.config import Paths, Profiles, Settings, signed_out, switch_profile
from k2tui.errors import K2tuiError
from k2tui.tui.screens.connect import ConnectDialog, Connection, KeyringDialog
from k2tui.tui.screens.dialog import Confirm
from k2tui.tui.text import MUTED, key_hints, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList


class _ProfileList(RowList[str]):
    DEFAULT_CSS = "_ProfileList { height: 9; }"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "open", "Switch to the profile")]

    def __init__(self, in_use: str | None) -> None:
        super().__init__()
        self.profiles: Profiles | None = None
        self._in_use = in_use

    def show(self, profiles: Profiles) -> None:
        self.profiles = profiles
        self.set_items(list(profiles.saved))

    def key(self, item: str) -> str:
        return item

    def sign(self, item: str) -> str:
        return "●" if item == self._in_use else ""

    def columns(self, width: int) -> list[ListColumn]:
        return [ListColumn("NAME"), ListColumn("ACCOUNT", 9), ListColumn("STREAM"), ListColumn("", 27)]

    def cells(self, item: str, width: int, colours: Palette) -> dict[str, Cell]:
        assert self.profiles
        profile = self.profiles.saved[item]
        notes = {
            "default": item == self.profiles.default,
            "read-only": profile.read_only,
            "other API": profile.api,
        }
        return {
            "NAME": (item, colours.text),
            "ACCOUNT": (profile.account_id or "", colours.muted),
            "STREAM": (profile.stream or "", colours.muted),
            "": (" ".join(note for note, holds in notes.items() if holds), colours.secondary),
        }

    def note(self) -> Content:
        if not self.items:
            return Content.assemble(safe("No profile is saved.", MUTED), "\n", key_hints(("a", "add one")))
        return key_hints(("enter", "switch"), ("a", "add"), ("u", "use at the start"), ("D", "forget"))

    def action_open(self) -> None:
        self.call_later(self.run_action, "screen.submit")


class ProfilesDialog(KeyringDialog):
    """Lists the profiles, and returns the settings of the one that was chosen or added, or `DEMO`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "add", "Add a profile"),
        Binding("u", "make_default", "Use the profile at the start"),
        Binding("D", "forget", "Forget the profile and its token"),
    ]

    def __init__(self, settings: Settings, paths: Paths, budget: RequestBudget | None = None) -> None:
        super().__init__("Profiles", "Switch")
        self._settings = settings
        self._paths = paths
        self._budget = budget
        self._list = _ProfileList(settings.profile)

    def compose_body(self) -> ComposeResult:
        yield self._list

    def on_mount(self) -> None:
        try:
            self._list.show(Profiles(self._paths))
        except K2tuiError as error:
            self.show_problem(error)
        self._list.select(self._settings.profile or "")

    async def submit(self) -> Connection | None:
        if self._list.current is None:
            return await self._connect(signed_out(self._settings))
        settings = await self.ask_keyring(
            partial(switch_profile, self._settings, self._list.current, self._paths)
        )
        return settings if settings.token else await self._connect(settings)

    @work
    async def action_add(self) -> None:
        if connection := await self._connect(signed_out(self._settings)):
            self.dismiss(connection)

    def action_make_default(self) -> None:
        if (name := self._list.current) and (profiles := self._list.profiles):
            profiles.set_default(name)
            self._list.show(profiles)

    @work
    async def action_forget(self) -> None:
        if name := self._list.current:
            loss = "Its token leaves the keyring for good. The token works until you revoke it."
            if await self.app.push_screen_wait(Confirm(f"Forget {name}", loss, "Forget", danger=True)):
                await self.ask_keyring(lambda wait: Profiles(self._paths, wait).remove(name))
                self._list.show(Profiles(self._paths))

    async def _connect(self, settings: Settings) -> Connection | None:
        return await self.app.push_screen_wait(ConnectDialog(settings, self._paths, self._budget))
