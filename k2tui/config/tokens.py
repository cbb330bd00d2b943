"""Keeps tokens in the system's keyring, each filed under the API that it was saved for."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from k2tui.background import in_thread
from k2tui.errors import KeyringUnavailable
from k2tui.model import Token

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

DEADLINE_SECONDS = 5.0

_SERVICE = "k2tui"
_USE_A_VARIABLE = "set CLOUDFLARE_API_TOKEN and CLOUDFLARE_ACCOUNT_ID, which need no keyring."

Answer = TypeVar("Answer")


def load_token(profile: str, api_base_url: str | None) -> Token | None:
    secret = _ask(lambda keyring: keyring.get_password(_SERVICE, _entry(profile, api_base_url)))
    return Token(secret) if secret else None


def save_token(profile: str, api_base_url: str | None, token: Token) -> None:
    entry = _entry(profile, api_base_url)
    _ask(lambda keyring: keyring.set_password(_SERVICE, entry, token.reveal()), token)


def delete_token(profile: str, api_base_url: str | None) -> None:
    entry = _entry(profile, api_base_url)

    def delete(keyring: "KeyringBackend") -> None:
        if keyring.get_password(_SERVICE, entry) is not None:
            keyring.delete_password(_SERVICE, entry)

    _ask(delete)


def check_keyring() -> str:
    """The name of the keyring, once it has answered a question."""

    def answer(keyring: "KeyringBackend") -> str:
        keyring.get_password(_SERVICE, "(check)")
        return str(keyring.name)

    return _ask(answer)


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
            f"Start one, such as GNOME Keyring or KWallet, or {_USE_A_VARIABLE}",
        )
    return best


def _ask(question: Callable[["KeyringBackend"], Answer], token: Token | None = None) -> Answer:
    """A locked or frozen keyring can block for ever."""
    try:
        return in_thread(lambda: question(_system_keyring())).result(DEADLINE_SECONDS)
    except KeyringUnavailable:
        raise
    except TimeoutError:
        message = f"The keyring did not answer within {DEADLINE_SECONDS:g} seconds."
    except Exception as error:  # noqa: BLE001 - each backend raises its own platform's errors
        cause = str(error) or type(error).__name__
        message = f"The keyring failed: {token.mask(cause) if token else cause}"
    raise KeyringUnavailable(message, f"Unlock it and try again, or {_USE_A_VARIABLE}")
