"""Finds the wrangler file of a project and reads its K2 bindings."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from k2tui.config.dotenv import dotenv_variable
from k2tui.config.files import parsing, read_text
from k2tui.errors import ConfigError
from k2tui.model import is_id

MAX_WRANGLER_BYTES = 200_000
_NAMES = ("wrangler.json", "wrangler.jsonc", "wrangler.toml")
_SCRIPT_NAME = "cloudflare.config.ts"
_ENVIRONMENT = "CLOUDFLARE_ENV"


class _Binding(Struct):
    binding: str
    stream: str = ""


class _Section(Struct):
    account_id: str = ""
    k2: list[_Binding] = []


class _File(_Section):
    env: dict[str, _Section] = {}


class Wrangler(Struct, frozen=True):
    """What a wrangler file says in one of its environments."""

    path: Path
    account_id: str | None
    bindings: dict[str, str]
    notices: Sequence[str] = ()  # why a binding may not be what the user expects

    def describe(self) -> str:
        if self.path.name == _SCRIPT_NAME:
            return " ".join(self.notices)
        return ". ".join([f"{self.path} binds {', '.join(self.bindings) or 'nothing'}", *self.notices])

    def stream_id(self, binding: str) -> str | None:
        """Returns the stream of a binding. Bindings are JavaScript names, so their case counts."""
        stream = self.bindings.get(binding)
        if stream is not None and not is_id(stream):
            raise ConfigError(
                f"The binding {binding} in {self.path} has no valid stream id.",
                "Its `stream` must be 32 hexadecimal digits. See them with: k2tui streams ls",
            )
        return stream and stream.strip().lower()


def find_wrangler(folder: Path, environment: str | None = None) -> Wrangler | None:
    """Reads the file that wrangler would. `environment` is CLOUDFLARE_ENV, if the shell sets it."""
    notices = []
    script = _find_upwards(folder, [_SCRIPT_NAME])
    if script:
        notices.append(f"k2tui does not run {script}, so its bindings are not known. Use the stream's name.")
    path = _find_upwards(folder, _NAMES)
    if path is None:
        return Wrangler(script, None, {}, notices) if script else None

    text = read_text(path, MAX_WRANGLER_BYTES)
    with parsing(path):
        file = msgspec.convert(_parse(text, path.suffix), _File)
    # wrangler reads the .env files of the folder that it runs in, which is usually that of its own file.
    for place in (folder, path.parent):
        environment = environment or dotenv_variable(place, _ENVIRONMENT)

    section: _Section = file
    if environment and environment in file.env:
        section = file.env[environment]  # it inherits the account, but not the bindings
    elif environment and file.env:
        raise ConfigError(
            f"{path} has no environment with the name in {_ENVIRONMENT}.",
            f"It has {', '.join(file.env)}. Correct the variable in the shell, .env or .env.local.",
        )
    elif environment:
        notices.append(f"{_ENVIRONMENT} is set, but {path} has no environments. Its top level is used.")

    account_id = section.account_id or file.account_id
    return Wrangler(
        path,
        account_id.strip().lower() if is_id(account_id) else None,  # templates hold a placeholder here
        {entry.binding: entry.stream for entry in section.k2},
        notices,
    )


def _find_upwards(folder: Path, names: Sequence[str]) -> Path | None:
    """Looks all the way up the folder tree for one name before the next, as wrangler does."""
    for name in names:
        for parent in (folder, *folder.parents):
            if _is_file(parent / name):
                return parent / name
    return None


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except PermissionError:
        return False


def _parse(text: str, suffix: str) -> Any:
    if suffix == ".toml":
        return tomllib.loads(text)
    import json5  # wrangler allows comments and trailing commas in .json too

    return json5.loads(text)
