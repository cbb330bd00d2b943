"""Dialogs that connect to an account: by a new token, or by one of the saved profiles."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, Final, Literal, TypeVar

from msgspec.structs import replace
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.events import Paste
from textual.widgets import Button, Input, Select, Static

from k2tui.account.access import PURPOSES, Access, check_access
from k2tui.account.catalogue import Catalogue
from k2tui.api import TOKENS_PAGE, RequestBudget
from k2tui.background import in_background
from k2tui.config import (
    DEFAULT_PROFILE,
    Paths,
    Profiles,
    Settings,
    TokenWait,
    check_keyring,
    checked_profile_name,
    save_login,
    signed_out,
    switch_profile,
)
from k2tui.errors import ConfigError, K2tuiError, KeyringUnavailable, UsageError
from k2tui.model import Permission, Token, checked_id
from k2tui.printable import printable
from k2tui.tui.screens.dialog import Confirm, Dialog, Row
from k2tui.tui.text import MUTED, key_hints, safe
from k2tui.tui.themes import Palette
from k2tui.tui.widgets.controls import TickBox
from k2tui.tui.widgets.row_list import Cell, ListColumn, RowList

T = TypeVar("T")

DEMO: Final = "demo"
Connection = Settings | Literal["demo"]


class _Field(Input):
    def __init__(self, value: str | None, placeholder: str, id: str, *, password: bool = False) -> None:
        super().__init__(printable(value or ""), placeholder, password=password, id=id, compact=True)

    def on_paste(self, paste: Paste) -> None:
        paste.text = paste.text.strip()  # Input takes only the first line, even if that is blank


class KeyringDialog(Dialog[Connection]):
    """A dialog that may have to wait for the keyring. Esc or Cancel then ends only the wait."""

    _waits: tuple[TokenWait, ...] = ()
    _has_told = False  # whether the dialog now says that it is waiting

    async def ask_keyring(self, call: Callable[[TokenWait], T]) -> T:
        def tell(waiting: str) -> None:
            self._has_told = True
            self.call_later(self.show_problem, ConfigError(waiting, "Esc stops waiting."))

        wait = TokenWait(tell)
        self._waits += (wait,)
        try:
            return await in_background(partial(call, wait))
        finally:
            wait.give_up()
            if self._has_told and self.is_running:
                self.show_problem(None)
            self._has_told = False

    def action_cancel(self) -> None:
        if self._has_told:
            self._stop_waiting()
        else:
            super().action_cancel()

    @on(Button.Pressed, "#cancel")
    def _stop_waiting(self) -> None:
        for wait in self._waits:
            wait.give_up()


class ConnectDialog(KeyringDialog):
    """Asks for a token, and returns settings that K2 has accepted, or `DEMO`."""

    DEFAULT_CSS = """
    ConnectDialog {
        #dialog #body Row { margin-bottom: 0; }
        #permissions { margin-bottom: 1; }
        #accounts { display: none; }
        #dialog #buttons #demo { background: $panel; }
    }
    """
    AUTO_FOCUS = "#token"

    def __init__(self, settings: Settings, paths: Paths, budget: RequestBudget | None = None) -> None:
        super().__init__("Connect to K2", "Connect")
        self._settings = settings
        self._paths = paths
        self._budget = budget
        self._token = _Field("", "paste it here", "token", password=True)
        self._account = _Field(settings.account_id, "its id, if the token does not tell", "account")
        self._stream = _Field(settings.stream, "optional; an id, if it has only K2 Consume", "stream")
        self._profile = _Field(settings.profile, DEFAULT_PROFILE, "profile")
        self._keep = TickBox("Keep the token in the system's keyring", True, id="keep")
        self._read_only = TickBox("Read-only: change nothing in the account", settings.read_only)
        self._read_only.disabled = settings.read_only

    def compose_body(self) -> ComposeResult:
        yield Static(_instructions(self._settings), id="permissions")
        yield Row("API token", self._token)
        yield Row("Account", self._account, id="typed-account")
        yield Row("Account", Select[str]([], prompt="Choose one", compact=True), id="accounts")
        yield Row("Stream", self._stream)
        yield Row("Mode", self._read_only)
        yield Row("Remember", self._keep)
        yield Row("As profile", self._profile, id="saved-as")

    def compose_buttons(self) -> ComposeResult:
        yield Button("Connect", "primary", id="confirm", compact=True)
        yield Button("Try the demo", id="demo", compact=True)
        yield Button("Cancel", id="cancel", compact=True)

    def on_mount(self) -> None:
        problem = self._settings.token_problem
        if isinstance(problem, KeyringUnavailable):
            self._offer_this_run(problem)
        else:
            if problem:
                self.show_problem(ConfigError(problem.message))
            self._try_keyring()

    async def submit(self) -> Settings | None:
        settings = self._typed()
        name = None
        if self._keep.value:
            name = checked_profile_name(self._profile.value.strip() or DEFAULT_PROFILE)
        async with Catalogue(settings, self._budget) as catalogue:
            access = await check_access(catalogue)
        self._require_account(access)
        access.require_usable()
        settings = replace(settings, account_id=access.account_id)
        connected: Settings | None = settings
        if name and self._keep.value:
            connected = await self._save(settings, name)
        if connected and (lacks := access.lacks()):
            self.app.notify("\n".join(lacks), severity="warning", timeout=12)
        return connected

    @on(Button.Pressed, "#demo")
    def _choose_demo(self) -> None:
        self.dismiss(DEMO)

    @on(TickBox.Changed, "#keep")
    def _show_profile(self) -> None:
        self.query_one("#saved-as").display = self._keep.value

    @on(Select.Changed)
    def _choose_account(self) -> None:
        if account_id := self.query_one(Select).selection:
            self._account.value = account_id
            self.action_submit()

    @work
    async def _try_keyring(self) -> None:
        try:
            await self.ask_keyring(check_keyring)
        except KeyringUnavailable as error:
            self._offer_this_run(error)

    def _offer_this_run(self, error: KeyringUnavailable) -> None:
        self._keep.value = False
        advice = "Connect uses the token for this run only. To skip this screen, set CLOUDFLARE_API_TOKEN."
        self.show_problem(ConfigError(error.message, advice))

    def _typed(self) -> Settings:
        if not self._token.value.strip():
            raise UsageError("There is no token yet.", "Paste one, or try the demo, which needs none.")
        old = self._settings
        token = Token(self._token.value)
        account_id = None
        if typed_account := self._account.value.strip():
            account_id = checked_id(typed_account, "account")
        stream = self._stream.value.strip() or None
        endpoint = old.endpoint if old.stream in (None, stream) else None
        sources = dict(old.sources)
        if self._read_only.value and not old.read_only:
            sources["read_only"] = "the connect screen"
        return replace(
            old,
            token=token,
            token_problem=None,
            account_id=account_id,
            stream=stream,
            endpoint=endpoint,
            read_only=self._read_only.value,
            sources=sources,
        )

    def _require_account(self, access: Access) -> None:
        """Offers the token's accounts, if it has several and none of them is chosen."""
        accounts = access.accounts or []
        is_theirs = access.account_id in [account.id for account in accounts]
        is_unsettled = len(accounts) > 1 and not (is_theirs or access.allows(Permission.CONFIG_READ))
        self.query_one("#typed-account").display = not is_unsettled
        self.query_one("#accounts").display = is_unsettled
        if is_unsettled:
            select = self.query_one(Select)
            select.set_options(
                (safe(f"{account.name}  {account.id[:8]}…"), account.id) for account in accounts
            )
            select.focus()
            raise ConfigError("The token is for several accounts.", "Press Enter, and choose one.")

    async def _save(self, settings: Settings, name: str) -> Settings | None:
        if name in Profiles(self._paths).saved:
            question = f"The profile {name} exists. Its token and settings will be replaced with these."
            if not await self.app.push_screen_wait(
                Confirm(f"Replace {name}", question, "Replace", danger=True)
            ):
                return None
        try:
            return await self.ask_keyring(partial(save_login, settings, name, self._paths))
        except KeyringUnavailable as error:
            self._offer_this_run(error)
            return None


def _instructions(settings: Settings) -> Content:
    if settings.api_base_url:
        lines = [safe(f"Give a token for {settings.api_base_url}")]
    else:
        lines = [safe("Make a token at"), safe(TOKENS_PAGE, "$text-secondary")]
    lines.append(safe("with these permissions. The first two are enough to inspect."))
    for permission, purpose in PURPOSES.items():
        lines.append(Content.assemble(safe(f"  {permission:<24}", "bold"), safe(f"to {purpose}", MUTED)))
    return Content("\n").join(lines)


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
        if settings.token:
            return settings
        return await self._connect(settings)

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
