"""Named profiles: their settings in a file that people may edit, and their tokens in the keyring."""

import re
import tomllib
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from msgspec import Struct

from k2tui.config import tokens
from k2tui.config.files import Paths, changing, parsing, read_text, replace_text
from k2tui.config.tokens import UNATTENDED, TokenWait
from k2tui.errors import ConfigError, KeyringUnavailable, UsageError
from k2tui.model import CLOUDFLARE_API, Token, checked_id
from k2tui.units import parse_size

DEFAULT_PROFILE = "default"


def checked_profile_name(text: str) -> str:
    # Shorter than any token, so that one typed here by mistake is never written to the file.
    if not re.fullmatch(r"\w[\w.-]{0,31}", text.strip()):
        raise UsageError("That is not a valid profile name.", "Use up to 32 letters, digits, _, - or dots.")
    return text.strip()


def other_api(url: str | None) -> str | None:
    """Returns an API's base URL in one spelling, or None for Cloudflare's own."""
    url = (url or "").strip().rstrip("/")
    if url in ("", CLOUDFLARE_API):
        return None
    return url


# Unknown keys are refused because a mistyped `read_only` must not pass for a safe profile.
class Profile(Struct, frozen=True, forbid_unknown_fields=True):
    account_id: str | None = None
    stream: str | None = None
    endpoint: str | None = None
    api_base_url: str | None = None
    read_only: bool = False
    mask: bool = False
    mask_fields: list[str] = []
    capture_limit: str | int | None = None
    token_command: str | None = None  # with one, the keyring is not used

    @property
    def api(self) -> str | None:
        return other_api(self.api_base_url)


class _File(Struct, forbid_unknown_fields=True):
    default: str | None = None
    profiles: dict[str, Profile] = {}


class Profiles:
    """The saved profiles. `default` names the one in use when none is asked for."""

    def __init__(self, paths: Paths, wait: TokenWait = UNATTENDED) -> None:
        self.path = paths.profiles
        self._wait = wait
        self._load()

    def get(self, name: str) -> Profile:
        if name not in self.saved:
            known = f"The profiles are {', '.join(self.saved)}. " if self.saved else ""
            raise ConfigError(
                f"There is no profile named {name}.", f"{known}Make it with: k2tui login --profile {name}"
            )
        return self.saved[name]

    def token(self, name: str) -> Token | None:
        profile = self.get(name)
        if profile.token_command:
            return tokens.token_from_command(profile.token_command, self._wait)
        return tokens.load_token(name, profile.api, self._wait)

    def save(self, name: str, profile: Profile, token: Token) -> None:
        """Adds or replaces a profile, unless its token cannot be kept. The first becomes the default."""
        name = checked_profile_name(name)
        old = self.saved.get(name)
        # Cloudflare shows a token only once, so a login to a local server must not overwrite the real one.
        if old and old.api is None and profile.api and (old.token_command or self.token(name)):
            raise ConfigError(
                f"The profile {name} holds a token for Cloudflare, and this one is for {profile.api}.",
                "Save it under another profile name.",
            )
        if old and old.api != profile.api:
            self._delete_token(name)
        elif old and profile.token_command:
            with suppress(KeyringUnavailable):  # a token command is often used for lack of a keyring
                self._delete_token(name)
        if not profile.token_command:
            tokens.save_token(name, profile.api, token, self._wait)
        with self._editing() as document:
            if not self.saved:
                document["default"] = name
            table = document.setdefault("profiles", {}).setdefault(name, {})
            for key, value in msgspec.structs.asdict(profile).items():
                if not value:
                    table.pop(key, None)
                elif table.get(key) != value:
                    table[key] = value

    def remove(self, name: str) -> None:
        """Forgets a profile and its token. No other becomes the default: it may be production."""
        self._delete_token(name)
        with self._editing() as document:
            document.get("profiles", {}).pop(name, None)
            if document.get("default") == name:
                del document["default"]

    def set_default(self, name: str) -> None:
        self.get(name)
        with self._editing() as document:
            document["default"] = name

    def _delete_token(self, name: str) -> None:
        profile = self.get(name)
        if not profile.token_command:
            tokens.delete_token(name, profile.api, self._wait)

    def _load(self) -> str:
        """Reads and checks the file, and returns its text."""
        text = read_text(self.path)
        with parsing(self.path):
            file = msgspec.convert(tomllib.loads(text), _File)
            for name, profile in file.profiles.items():
                checked_profile_name(name)
                if profile.account_id:
                    checked_id(profile.account_id, "account")
                if profile.capture_limit is not None:
                    parse_size(str(profile.capture_limit))
            if file.default is not None and checked_profile_name(file.default) not in file.profiles:
                raise ValueError(f"its default, {file.default}, is not one of its profiles.")
        self.saved = file.profiles
        self.default = file.default
        if not self.default and DEFAULT_PROFILE in self.saved:
            self.default = DEFAULT_PROFILE
        return text

    @contextmanager
    def _editing(self) -> Iterator[MutableMapping[str, Any]]:
        import tomlkit  # slower than tomllib, but it keeps the user's comments and layout

        with changing(self.path):
            document = tomlkit.parse(self._load())
            yield document
            replace_text(self.path, document.as_string())
            self._load()
