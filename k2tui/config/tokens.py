"""Where a profile's token is kept: in the system's keyring, or behind a command that prints it."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from k2tui.background import in_thread, wait_unless_signalled
from k2tui.errors import ConfigError, KeyringUnavailable, UsageError
from k2tui.model import Token

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

T = TypeVar("T")

DEADLINE_SECONDS = 5.0
LONGEST_TOKEN = 4096

_COMMAND_DEADLINE_SECONDS = 30.0  # it may ask a vault across the network
_TELL_AFTER_SECONDS = 1.0
_SERVICE = "k2tui"
_WITHOUT_A_KEYRING = "use `k2tui login --token-command`, or set CLOUDFLARE_API_TOKEN."


class TokenWait:
    """Waits for a keyring or a command, either of which may be asking the user for a password.

    If `tell` is given, it reports what it waits for and has no deadline: a signal or `give_up` ends it.
    """

    def __init__(self, tell: Callable[[str], object] | None = None) -> None:
        self._tell = tell
        self._has_given_up = False

    def give_up(self) -> None:
        self._has_given_up = True

    def result(self, blocking: Callable[[], T], what: str, deadline: float) -> T:
        """Calls `blocking`. Raises TimeoutError, with a sentence about `what`, if the wait ends."""
        answer = in_thread(blocking)
        started = time.monotonic()
        has_told = False
        while not (answer.done() or self._has_given_up):
            waited = time.monotonic() - started
            if not self._tell and waited > deadline:
                raise TimeoutError(f"The {what} did not answer within {deadline:g} seconds.")
            if self._tell and waited > _TELL_AFTER_SECONDS and not has_told:
                self._tell(f"Waiting for the {what}, which may be asking for a password.")
                has_told = True
            try:
                with suppress(TimeoutError):
                    wait_unless_signalled(answer, 0.1)
            except InterruptedError:
                self.give_up()
        if not answer.done():
            raise TimeoutError(f"The wait for the {what} was cancelled.")
        return answer.result()


UNATTENDED = TokenWait()


def load_token(profile: str, api_base_url: str | None, wait: TokenWait) -> Token | None:
    secret = _ask(lambda keyring: keyring.get_password(_SERVICE, _entry(profile, api_base_url)), wait)
    return Token(secret) if secret else None


def save_token(profile: str, api_base_url: str | None, token: Token, wait: TokenWait) -> None:
    entry = _entry(profile, api_base_url)
    _ask(lambda keyring: keyring.set_password(_SERVICE, entry, token.reveal()), wait, token)


def delete_token(profile: str, api_base_url: str | None, wait: TokenWait) -> None:
    entry = _entry(profile, api_base_url)

    def delete(keyring: "KeyringBackend") -> None:
        if keyring.get_password(_SERVICE, entry) is not None:
            keyring.delete_password(_SERVICE, entry)

    _ask(delete, wait)


def check_keyring(wait: TokenWait = UNATTENDED) -> str:
    """Returns the name of the keyring, after checking that it answers a look-up."""

    def answer(keyring: "KeyringBackend") -> str:
        keyring.get_password(_SERVICE, "(check)")
        return str(keyring.name)

    return _ask(answer, wait)


def token_from_command(command: str, wait: TokenWait) -> Token:
    """Returns the token on a shell command's first line. No error quotes its output, which may hold it."""
    advice = "Run it in a shell to see why. It must print the token alone on its first line."
    silent = subprocess.DEVNULL  # stdin may be records to send, and a password is asked for on the terminal
    process = subprocess.Popen(command, shell=True, stdin=silent, stdout=subprocess.PIPE, stderr=silent)

    def first_line() -> bytes:
        with process:
            assert process.stdout
            return process.stdout.read(16 * LONGEST_TOKEN).partition(b"\n")[0][:LONGEST_TOKEN]

    try:
        line = wait.result(first_line, "token command", _COMMAND_DEADLINE_SECONDS)
    except TimeoutError as error:
        process.kill()
        raise ConfigError(str(error), advice) from None
    if process.returncode:
        raise ConfigError(f"The token command failed, with exit status {process.returncode}.", advice)
    try:
        return Token(line.decode("utf-8-sig", errors="replace"))
    except UsageError:
        raise ConfigError("The token command printed no token.", advice) from None


def _entry(profile: str, api_base_url: str | None) -> str:
    # With the API in the key, no variable or edit of the profile can send a token to another one.
    return f"{profile} at {api_base_url}" if api_base_url else profile


def _system_keyring() -> "KeyringBackend":
    import keyring.core

    chosen = keyring.core.get_keyring()
    best: KeyringBackend = next(iter(getattr(chosen, "backends", ())), chosen)
    # This rules out the backends that drop a token, or that keep it in a plain file.
    if not keyring.core.recommended(best):
        raise KeyringUnavailable(
            "This system has no keyring that can keep a token safely.",
            f"Start one, such as GNOME Keyring or KWallet, {_WITHOUT_A_KEYRING}",
        )
    return best


def _ask(question: Callable[["KeyringBackend"], T], wait: TokenWait, token: Token | None = None) -> T:
    try:
        return wait.result(lambda: question(_system_keyring()), "keyring", DEADLINE_SECONDS)
    except KeyringUnavailable:
        raise
    except TimeoutError as error:
        message = str(error)
    except Exception as error:  # noqa: BLE001 - each backend raises its own platform's errors
        cause = str(error) or type(error).__name__
        if token:
            cause = token.mask(cause)
        message = f"The keyring failed: {cause}"
    raise KeyringUnavailable(message, f"Unlock it and try again, {_WITHOUT_A_KEYRING}")
