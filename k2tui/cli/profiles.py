"""`k2tui login`, `logout` and `profiles`."""

import os
from argparse import Namespace

from msgspec.structs import asdict, replace

from k2tui.account.access import PURPOSES, Access, check_access
from k2tui.account.catalogue import Catalogue
from k2tui.api import TOKENS_PAGE
from k2tui.cli import options, stdin
from k2tui.cli.output import print_json, print_table, say
from k2tui.config import (
    DEFAULT_PROFILE,
    Paths,
    Profiles,
    Settings,
    check_keyring,
    checked_profile_name,
    save_login,
    token_from_command,
)
from k2tui.config.tokens import LONGEST_TOKEN
from k2tui.errors import ConfigError, UsageError
from k2tui.model import Token, checked_id
from k2tui.printable import aligned_table

_VARIABLE = "CLOUDFLARE_API_TOKEN"


async def login(args: Namespace) -> None:
    if args.token and (args.token_stdin or args.token_command):
        raise UsageError("--token and another source of the token do not go together.", "Give one of them.")
    settings, wait = options.settings(args, saved_token=False), options.token_wait()
    if args.token_command:
        token, kept = token_from_command(args.token_command, wait), "the command that prints its token"
    else:
        kept = f"its token in {check_keyring(wait)}"  # first, so that nobody makes a token in vain
        token = args.token or await _read_token(settings, piped=args.token_stdin)
    settings = replace(settings, token=token)
    access = await _check(settings)
    if stdin.is_terminal() and not any(grant.allowed for grant in access.grants.values()):
        settings = await _ask_where(settings, access)
        access = await _check(settings)
    access.require_usable()
    name, paths = settings.profile or DEFAULT_PROFILE, Paths.default()
    settings = save_login(
        replace(settings, account_id=access.account_id), name, paths, wait, args.token_command
    )
    mode = "read-only profile" if settings.read_only else "profile"
    say(f"Saved the {mode} {name}, with {kept}.")
    for lack in access.lacks():
        say(lack)
    if Profiles(paths).default != name:
        say(f"Use it with --profile {name}, or make it the default: k2tui profiles --use {name}")
    if os.environ.get(_VARIABLE):
        say(f"While {_VARIABLE} is set, it is used instead.")


async def logout(args: Namespace) -> None:
    name = options.settings(args, saved_token=False).profile
    if name is None:
        raise ConfigError("No profile is in use.", "Name one with --profile. `k2tui profiles` lists them.")
    Profiles(Paths.default(), options.token_wait()).remove(name)
    say(f"Forgot the profile {name} and its token. The token still works until you revoke it.")


async def ls(args: Namespace) -> None:
    profiles = Profiles(Paths.default())
    if args.use:
        profiles.set_default(checked_profile_name(args.use))
    saved = profiles.saved.items()
    if args.json:
        for name, profile in saved:
            print_json([{"name": name, "default": name == profiles.default, **asdict(profile)}])
    elif saved:
        yes_or_no = {True: "yes", False: "no"}
        rows = []
        for name, profile in saved:
            is_default = yes_or_no[name == profiles.default]
            is_read_only = yes_or_no[profile.read_only]
            rows.append((name, is_default, profile.account_id, profile.stream, is_read_only, profile.api))
        columns = ("NAME", "DEFAULT", "ACCOUNT", "STREAM", "READ_ONLY", "API")
        print_table(columns, ([cell or "-" for cell in row] for row in rows))
    else:
        say("No profile is saved. Make one with: k2tui login")


async def _read_token(settings: Settings, *, piped: bool) -> Token:
    if stdin.is_terminal():
        say(f"Make a token at {TOKENS_PAGE} with the permissions that you need:")
        say(aligned_table((f"  {permission}", f"to {purpose}") for permission, purpose in PURPOSES.items()))
        if settings.token is None:
            return Token(await stdin.ask_secret("API token:"))
        if typed := await stdin.ask_secret(f"API token (Enter for {_VARIABLE}):"):
            return Token(typed)
        return settings.token
    if piped:
        data = await stdin.read_all(LONGEST_TOKEN)
        if len(data) > LONGEST_TOKEN:
            raise UsageError("The input is too long to be a token.", "Pipe in the token alone.")
        return Token(data.decode("utf-8-sig", errors="replace"))
    if settings.token is None:
        raise UsageError("There is no terminal on which to ask for a token.", "Pipe it to --token-stdin.")
    return settings.token


async def _check(settings: Settings) -> Access:
    async with Catalogue(settings) as catalogue:
        return await check_access(catalogue)


async def _ask_where(settings: Settings, access: Access) -> Settings:
    """Asks which account or stream to try the token on, when it lists no account, or several."""
    accounts = {str(number): account for number, account in enumerate(access.accounts or (), 1)}
    if settings.account_id is None:
        which = "Account id"
        if accounts:
            rows = [(f"  {number}", account.id, account.name) for number, account in accounts.items()]
            say(aligned_table(rows))
            which = "Account, by its number or id"
        if answer := await stdin.ask(f"{which} (Enter if the token has only K2 Consume):"):
            if answer in accounts:
                return replace(settings, account_id=accounts[answer].id)
            return replace(settings, account_id=checked_id(answer, "account"))
        if settings.stream is None and (answer := await stdin.ask("The id of a stream to try it on:")):
            return replace(settings, stream=checked_id(answer, "stream"))
    return settings
