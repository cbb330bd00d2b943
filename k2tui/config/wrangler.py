"""Finds the wrangler file of a project and reads its K2 bindings."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from k2tui.config.files import parsing, read_text
from k2tui.errors import ConfigError
from k2tui.model import is_id

MAX_WRANGLER_BYTES = 200_000
_NAMES = ("wrangler.json", "wrangler.jsonc", "wrangler.toml")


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
    """Reads the file that wrangler would, which looks all the way up for one name before the next."""
    candidates = (parent / name for name in _NAMES for parent in (folder, *folder.parents))
    path = next(filter(_is_file, candidates), None)
    if path is None:
        return None
    text = read_text(path, MAX_WRANGLER_BYTES)
    with parsing(path):
        file = msgspec.convert(_parse(text, path.suffix), _File)
    section: _Section = file
    if environment:
        if file.env and environment not in file.env:
            raise ConfigError(
                f"CLOUDFLARE_ENV is {environment}, and {path} has no such environment.",
                f"It has {', '.join(file.env)}.",
            )
        # As in wrangler, an environment inherits the account but never the bindings.
        section = file.env.get(environment, _Section())
    account_id = section.account_id or file.account_id
    return Wrangler(
        path,
        account_id.strip().lower() if is_id(account_id) else None,  # templates hold a placeholder here
        {entry.binding: entry.stream for entry in section.k2},
    )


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
