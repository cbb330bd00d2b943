"""`k2tui doctor`: a report on the settings, the keyring, the token and K2, which is safe to share."""

import platform
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from textwrap import indent

from msgspec.structs import astuple

from k2tui import __version__
from k2tui.account.access import PURPOSES, check_access, try_metrics
from k2tui.account.doctor import Verdict, examine
from k2tui.api import checked_url
from k2tui.background import in_background
from k2tui.cli import options
from k2tui.cli.output import print_json, print_text, say
from k2tui.config import Paths, Settings, check_keyring
from k2tui.errors import ConfigError, FileError, K2tuiError
from k2tui.model import CLOUDFLARE_API, Permission, Token
from k2tui.printable import aligned_table
from k2tui.units import format_size

_ANSWERS = {True: "yes", False: "no", None: "unknown"}
_TITLES = {
    "settings": "Settings",
    "machine": "This machine",
    "permissions": "What the token may do",
    "assumptions": "What k2tui assumes about K2",
}

_Cell = str | bool | None


async def doctor(args: Namespace) -> None:
    catalogue = options.catalogue(args)
    settings = catalogue.settings
    report = _Report(settings.token, as_json=args.json)
    version = f"k2tui {__version__}, Python {platform.python_version()}, {platform.system()}"
    if not args.json:
        print_text(version)
    report.add("settings", ("name", "value", "source"), _settings_rows(settings))
    machine = [*_file_rows(settings), ("keyring", await _keyring())]
    if args.json:
        machine.insert(0, ("version", version))
    report.add("machine", ("name", "value"), machine)
    async with catalogue:
        access = await check_access(catalogue, writes=True)
        grants = access.grants | {Permission.ANALYTICS: await try_metrics(catalogue, access)}
        rows = ((name, grant.allowed, PURPOSES[name], grant.note) for name, grant in grants.items())
        report.add("permissions", ("name", "allowed", "purpose", "note"), rows)
        access.require_usable()
        if args.stream is None:
            say("\nTo test how K2 behaves too, on temporary subscriptions: k2tui doctor --stream NAME")
            return
        target = await catalogue.resolve()
        say(f"\nReading the oldest records of {target.name}, on temporary subscriptions.")
        async with options.resources() as resources:
            checks = await examine(catalogue, resources, target)
    if args.json:
        report.add("assumptions", ("name", "outcome", "detail"), map(astuple, checks))
    else:
        lines = [((check.verdict, check.assumption), ("", f"  {check.detail}")) for check in checks]
        report.add("assumptions", (), chain.from_iterable(lines))
    if any(check.verdict is Verdict.FAILS for check in checks):
        raise K2tuiError(
            "K2 does not behave as k2tui assumes.",
            "Please send this report to k2tui's maintainers. It holds no token and no record.",
        )


class _Report:
    """Prints each section as it is known, so that it is shown even if a later one fails."""

    def __init__(self, token: Token | None, *, as_json: bool) -> None:
        self._token = token
        self._as_json = as_json

    def add(self, section: str, keys: Sequence[str], rows: Iterable[Sequence[_Cell]]) -> None:
        safe = [list(map(self._without_token, row)) for row in rows]
        if self._as_json:
            print_json({"section": section, **dict(zip(keys, row, strict=True))} for row in safe)
            return
        words = dict(_ANSWERS)
        if section != "permissions":
            words[None] = "not set"
        cells = ([cell if isinstance(cell, str) else words[cell] for cell in row] for row in safe)
        print_text(f"\n{_TITLES[section]}\n{indent(aligned_table(cells), '  ')}")

    def _without_token(self, cell: _Cell) -> _Cell:
        if self._token and isinstance(cell, str):
            return self._token.mask(cell)
        return cell


def _settings_rows(settings: Settings) -> Iterator[tuple[str, _Cell, str]]:
    # A URL is checked before it is shown, since one that is refused may hold a password.
    values: dict[str, _Cell] = {
        "profile": settings.profile,
        "token": "(hidden)" if settings.token else None,
        "account_id": settings.account_id,
        "stream": settings.stream,
        "endpoint": settings.endpoint and checked_url(settings.endpoint, "endpoint"),
        "api_base_url": checked_url(settings.api_base_url or CLOUDFLARE_API, "API base URL"),
        "read_only": settings.read_only,
        "capture_limit": format_size(settings.capture_limit),
    }
    for name, value in values.items():
        if source := settings.sources.get(name):
            yield name, value, f"from {source}"
        elif value is None:
            yield name, value, ""
        else:
            yield name, value, "by default"


def _file_rows(settings: Settings) -> Iterator[tuple[str, str]]:
    paths = Paths.default()
    yield "profiles", str(paths.profiles)
    yield "journal", str(paths.journal)
    yield "captures", str(paths.captures)
    try:
        found = settings.wrangler()
    except (FileError, ConfigError) as error:
        yield "wrangler", error.message
    else:
        yield "wrangler", found.describe() if found else "no file"


async def _keyring() -> str:
    try:
        return f"works: {await in_background(check_keyring)}"
    except ConfigError as error:
        return f"unavailable: {error.message}"
