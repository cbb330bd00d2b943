"""Reads one variable from a folder's `.env` and `.env.local`, in the syntax that wrangler accepts."""

import os
import re
import stat
from pathlib import Path
from string import Template

from k2tui.config.files import read_text
from k2tui.errors import FileError

_NAMES = (".env", ".env.local")  # the later file wins
_ASSIGNMENT = re.compile(
    r"""
    ^[ \t]*(?:export[ \t]+)?(?P<name>[\w.-]+)(?:[ \t]*=|:[ \t])[ \t]*
    (?:
        (?P<quote>["'`])(?P<quoted>(?:\\.|(?!(?P=quote)).)*+)(?P=quote)  # which may run over several lines
        | (?P<bare>[^#\n]*)
    )
    """,
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)


def dotenv_variable(folder: Path, name: str) -> str:
    """Returns the variable's value with any `$OTHER` expanded, or "" if the files do not set it."""
    variables: dict[str, str] = {}
    for file_name in _NAMES:
        for found in _ASSIGNMENT.finditer(_text(folder / file_name)):
            variables[found["name"]] = found["quoted"] or found["bare"] or ""
    try:
        return Template(variables.get(name, "")).substitute({**variables, **os.environ}).strip()
    except (KeyError, ValueError):
        raise FileError(
            f"{name} in the .env files of {folder} has a `$` that k2tui cannot expand.",
            f"Set {name} in the shell.",
        ) from None


def _text(path: Path) -> str:
    try:
        mode = path.stat().st_mode
    except OSError:
        return ""
    if stat.S_ISDIR(mode):  # a Python virtual environment often has this name
        return ""
    if stat.S_ISFIFO(mode):  # as password managers make; reading it could wait for ever
        raise FileError(f"{path} is a pipe, which k2tui does not read.", "Set the variable in the shell.")
    return read_text(path).replace("\r", "\n")
