"""The first-run screen: takes a token, tries it on K2, and keeps it in the keyring or for this run."""

from collections.abc import Callable
from functools import partial
from typing import Final, Literal, TypeVar

from msgspec.structs import replace
from textual import on, work
from textual.app import ComposeResult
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
)
from k2tui.errors import ConfigError, KeyringUnavailable, UsageError
from k2tui.model import Permission, Token, checked_id
from k2tui.printable import printable
from k2tui.tui.screens.dialog import Confirm, Dialog, Row
from k2tui.tui.text import MUTED, safe
from k2tui.tui.widgets.controls import TickBox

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
    _has_told = False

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
            self.show_problem(problem and ConfigError(problem.message))
            self._try_keyring()

    async def submit(self) -> Settings | None:
        settings = self._typed()
        name = (
            checked_profile_name(self._profile.value.strip() or DEFAULT_PROFILE) if self._keep.value else None
        )
        async with Catalogue(settings, self._budget) as catalogue:
            access = await check_access(catalogue)
        self._require_account(access)
        access.require_usable()
        settings = replace(settings, account_id=access.account_id)
        connected = await self._save(settings, name) if name and self._keep.value else settings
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
        old, account, stream = self._settings, self._account.value.strip(), self._stream.value.strip() or None
        chose_read_only = self._read_only.value and not old.read_only
        return replace(
            old,
            token=Token(self._token.value),
            token_problem=None,
            account_id=checked_id(account, "account") if account else None,
            stream=stream,
            endpoint=old.endpoint if old.stream in (None, stream) else None,
            read_only=self._read_only.value,
            sources=old.sources | ({"read_only": "the connect screen"} if chose_read_only else {}),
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
    where = f"Give a token for {settings.api_base_url}" if settings.api_base_url else "Make a token at"
    lines = [safe(where), *([] if settings.api_base_url else [safe(TOKENS_PAGE, "$text-secondary")])]
    lines.append(safe("with these permissions. The first two are enough to inspect."))
    for permission, purpose in PURPOSES.items():
        lines.append(Content.assemble(safe(f"  {permission:<24}", "bold"), safe(f"to {purpose}", MUTED)))
    return Content("\n").join(lines)
