"""`k2tui doctor`: a report on the settings, the keyring, the token and K2, which is safe to share."""

import platform
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from textwrap import indent

from k2tui import __version__
from k2tui.account.access import PURPOSES, check_access
from k2tui.account.catalogue import Catalogue
from k2tui.account.doctor import Outcome, examine
from k2tui.api import checked_url
from k2tui.background import in_background
from k2tui.cli import options
from k2tui.cli.output import print_text, say, table
from k2tui.config import Paths, Settings, check_keyring
from k2tui.errors import ConfigError, FileError, K2tuiError
from k2tui.model import CLOUDFLARE_API
from k2tui.units import format_size

_ANSWERS = {True: "yes", False: "no", None: "unknown"}


async def doctor(args: Namespace) -> None:
    settings = options.settings(args)

    def section(title: str, rows: Iterable[Sequence[str]]) -> None:
        text = f"\n{title}\n{indent(table(rows), '  ')}"
        print_text(settings.token.mask(text) if settings.token else text)

    print_text(f"k2tui {__version__}, Python {platform.python_version()}, {platform.system()}")
    section("Settings", _settings_rows(settings))
    section("This machine", [*_file_rows(settings), ("keyring", await _keyring())])
    async with Catalogue(settings) as catalogue:
        access = await check_access(catalogue, writes=True)
        section(
            "What the token may do",
            (
                (permission, _ANSWERS[grant.allowed], PURPOSES[permission], grant.note)
                for permission, grant in access.grants.items()
            ),
        )
        access.require_usable()
        if args.stream is None:
            say("\nTo test how K2 behaves too, on temporary subscriptions: k2tui doctor --stream NAME")
            return
        target = await catalogue.resolve()
        async with options.run() as run:
            checks = await examine(catalogue, run, target)
    rows = [((check.outcome, check.assumption), ("", f"  {check.detail}")) for check in checks]
    section("What k2tui assumes about K2", chain.from_iterable(rows))
    if any(check.outcome is Outcome.FAILS for check in checks):
        raise K2tuiError(
            "K2 does not behave as k2tui assumes.",
            "Please send this report to k2tui's maintainers. It holds no token and no record.",
        )


def _settings_rows(settings: Settings) -> Iterator[tuple[str, str, str]]:
    # A URL is checked before it is shown, since one that is refused may hold a password.
    values = {
        "profile": settings.profile,
        "token": settings.token and "(hidden)",
        "account_id": settings.account_id,
        "stream": settings.stream,
        "endpoint": settings.endpoint and checked_url(settings.endpoint, "endpoint"),
        "api_base_url": checked_url(settings.api_base_url or CLOUDFLARE_API, "API base URL"),
        "read_only": _ANSWERS[settings.read_only],
        "capture_limit": format_size(settings.capture_limit),
    }
    for name, value in values.items():
        source = settings.sources.get(name)
        yield name, value or "not set", f"from {source}" if source else "by default" if value else ""


def _file_rows(settings: Settings) -> Iterator[tuple[str, str]]:
    paths = Paths.default()
    yield "profiles", str(paths.profiles)
    yield "journal", str(paths.journal)
    yield "captures", str(paths.captures)
    try:
        found = settings.wrangler()
        yield (
            "wrangler",
            f"{found.path} binds {', '.join(found.bindings) or 'nothing'}" if found else "no file",
        )
    except (FileError, ConfigError) as error:
        yield "wrangler", error.message


async def _keyring() -> str:
    try:
        return f"works: {await in_background(check_keyring)}"
    except ConfigError as error:
        return f"unavailable: {error.message}"
