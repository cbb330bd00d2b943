"""Works out a run's settings: flags beat variables, which beat the profile."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from k2tui.config.files import Paths
from k2tui.config.profiles import Profile, Profiles, checked_profile_name, other_api
from k2tui.config.tokens import UNATTENDED, TokenWait
from k2tui.config.wrangler import Wrangler, find_wrangler
from k2tui.errors import ConfigError, FileError, UsageError
from k2tui.model import Token, checked_id
from k2tui.units import parse_size

T = TypeVar("T")

DEFAULT_CAPTURE_LIMIT = 5_000_000_000


class Flags(Struct, frozen=True):
    """The options that go after any command."""

    stream: str | None = None
    account: str | None = None
    token: Token | None = None
    profile: str | None = None
    endpoint: str | None = None
    read_only: bool = False
    mask: bool | None = None  # None leaves it to `mask_fields` and the profile
    mask_fields: tuple[str, ...] = ()


class Settings(Struct, frozen=True):
    token: Token | None = None
    account_id: str | None = None
    stream: str | None = None
    endpoint: str | None = None  # the data plane of `stream`, and of no other
    api_base_url: str | None = None  # None is Cloudflare
    profile: str | None = None
    read_only: bool = False
    mask: bool = False
    mask_fields: tuple[str, ...] = ()
    capture_limit: int = DEFAULT_CAPTURE_LIMIT
    sources: dict[str, str] = field(default_factory=dict)  # for each field above that was set, by what
    token_problem: ConfigError | None = None  # why the profile's token could not be used
    folder: Path | None = None  # where the search for a wrangler file starts
    wrangler_env: str | None = None

    def require_token(self) -> Token:
        if self.token is None:
            raise self.token_problem or ConfigError(
                "No API token is set.",
                "Run `k2tui login`, or set CLOUDFLARE_API_TOKEN. To look around without one: k2tui demo",
            )
        return self.token

    def wrangler(self) -> Wrangler | None:
        """Returns the project's wrangler file, with a notice if wrangler would use another account."""
        if not self.folder:
            return None
        found = find_wrangler(self.folder, self.wrangler_env)
        if found and found.account_id and self.account_id not in (None, found.account_id):
            notice = (
                f"wrangler uses the account {found.account_id}, from {found.path}, but k2tui uses "
                f"{self.account_id}. To change that, add --account {found.account_id}."
            )
            return replace(found, notices=[*found.notices, notice])
        return found


class _Sources:
    """Remembers where each setting came from."""

    def __init__(self) -> None:
        self.by_setting: dict[str, str] = {}

    def pick(self, setting: str, *offers: tuple[str, str | None]) -> str | None:
        """Returns the first value that is set. Each offer is a source and its value."""
        for source, value in offers:
            if value and value.strip():
                self.by_setting[setting] = source
                return value.strip()
            if value is not None and source.startswith("--"):
                # Most likely an unset shell variable. Falling back could aim a command at another stream.
                raise UsageError(f"{source} is empty.", "Give it a value, or leave it out.")
        return None

    def checked(self, setting: str, check: Callable[[str], T], value: str) -> T:
        try:
            return check(value)
        except UsageError as error:
            advice = f"{error.advice} It is set by {self.by_setting[setting]}."
            raise UsageError(error.message, advice) from None


def load_settings(
    flags: Flags,
    environ: Mapping[str, str],
    paths: Paths,
    folder: Path = Path(),
    *,
    saved_token: bool = True,
    wait: TokenWait = UNATTENDED,
) -> Settings:
    """Returns a run's settings. A missing token is no error here, since the app asks for one.

    Without `saved_token` the keyring is left alone and the profile need not exist yet, as on login.
    """
    sources = _Sources()
    pick = sources.pick
    checked = sources.checked

    def variable(name: str) -> tuple[str, str | None]:
        return name, environ.get(name)

    profiles = Profiles(paths, wait)
    name = pick(
        "profile",
        ("--profile", flags.profile),
        variable("K2TUI_PROFILE"),
        (str(profiles.path), profiles.default),
    )
    profile = Profile()
    if name:
        is_saved = checked("profile", checked_profile_name, name) in profiles.saved
        if is_saved or saved_token:
            profile = profiles.get(name)
    saved = _source(name)

    api = other_api(pick("api_base_url", variable("CLOUDFLARE_API_BASE_URL"), (saved, profile.api)))
    account = pick(
        "account_id",
        ("--account", flags.account),
        variable("CLOUDFLARE_ACCOUNT_ID"),
        (saved, profile.account_id),
    )
    stream = pick("stream", ("--stream", flags.stream), variable("K2_STREAM_ID"), (saved, profile.stream))
    saved_endpoint = None
    if api == profile.api and stream == profile.stream:  # it is the endpoint of that stream alone
        saved_endpoint = profile.endpoint
    endpoint = pick("endpoint", ("--endpoint", flags.endpoint), (saved, saved_endpoint))
    limit = pick("capture_limit", variable("K2TUI_CAPTURE_LIMIT"), (saved, str(profile.capture_limit or "")))
    secret = pick(
        "token", ("--token", flags.token.reveal() if flags.token else None), variable("CLOUDFLARE_API_TOKEN")
    )
    if flags.read_only:
        sources.by_setting["read_only"] = "--read-only"
    elif profile.read_only:
        sources.by_setting["read_only"] = saved
    mask = flags.mask
    if mask is None:
        mask = bool(profile.mask or flags.mask_fields)

    settings = Settings(
        token=checked("token", Token, secret) if secret else None,
        account_id=account and checked("account_id", partial(checked_id, what="account"), account),
        stream=stream,
        endpoint=endpoint,
        api_base_url=api,
        profile=name,
        read_only=flags.read_only or profile.read_only,
        mask=mask,
        mask_fields=(*profile.mask_fields, *flags.mask_fields),
        capture_limit=checked("capture_limit", parse_size, limit) if limit else DEFAULT_CAPTURE_LIMIT,
        sources=sources.by_setting,
        folder=_absolute(folder),
        wrangler_env=environ.get("CLOUDFLARE_ENV", "").strip() or None,
    )
    if name and saved_token and not secret:
        settings = _with_saved_token(settings, profiles, name)
    if not account:
        settings = _with_wrangler_account(settings)
    return settings


def signed_out(current: Settings) -> Settings:
    """Returns the safeguards that the app keeps when it changes profile: those not set by the old one."""
    saved = _source(current.profile)
    kept = [
        key for key in ("api_base_url", "capture_limit", "read_only") if current.sources.get(key) != saved
    ]
    return Settings(
        **{key: getattr(current, key) for key in kept},
        sources={key: source for key, source in current.sources.items() if key in kept},
        folder=current.folder,
        wrangler_env=current.wrangler_env,
    )


def switch_profile(current: Settings, name: str, paths: Paths, wait: TokenWait = UNATTENDED) -> Settings:
    """Returns the settings of a profile chosen in the app. Its token may be missing, as at the start."""
    kept = signed_out(current)
    environ = {
        "CLOUDFLARE_ENV": kept.wrangler_env or "",
        "CLOUDFLARE_API_BASE_URL": kept.api_base_url or "",
        "K2TUI_CAPTURE_LIMIT": str(kept.capture_limit) if "capture_limit" in kept.sources else "",
    }
    flags = Flags(profile=name, read_only=kept.read_only)
    return load_settings(flags, environ, paths, kept.folder or Path(), wait=wait)


def save_login(
    settings: Settings,
    name: str,
    paths: Paths,
    wait: TokenWait = UNATTENDED,
    token_command: str | None = None,
) -> Settings:
    """Saves the settings and the token, or the command that gave it, and returns them as that profile's."""
    name = checked_profile_name(name)
    token = settings.require_token()
    if token.reveal() == settings.stream:  # the stream is saved in a plain file
        raise UsageError("The token is also given as the stream.", "Give a stream's name or id there.")
    if token.reveal() in (token_command or ""):
        raise UsageError(
            "The token command holds the token itself, and would be saved in a plain file.",
            "Give one that fetches it, such as `pass show cloudflare`.",
        )
    profiles = Profiles(paths, wait)
    old = profiles.saved.get(name, Profile())
    profile = replace(
        old,
        account_id=settings.account_id,
        stream=settings.stream,
        endpoint=settings.endpoint,
        api_base_url=settings.api_base_url,
        read_only=settings.read_only or old.read_only,
        token_command=token_command,
    )
    profiles.save(name, profile, token)
    # Settings that came from the old profile now come from the new one. `switch_profile` relies on that.
    sources = dict(settings.sources)
    for setting, source in settings.sources.items():
        if source == _source(settings.profile):
            sources[setting] = _source(name)
    if profile.read_only:
        sources.setdefault("read_only", _source(name))
    return replace(settings, profile=name, read_only=profile.read_only, sources=sources)


def _source(profile: str | None) -> str:
    return f"profile {profile}"


def _absolute(folder: Path) -> Path | None:
    try:
        return folder.absolute()
    except FileNotFoundError:  # the working folder has been deleted
        return None


def _with_saved_token(settings: Settings, profiles: Profiles, name: str) -> Settings:
    try:
        saved_for = profiles.get(name).api
        if saved_for != settings.api_base_url:
            raise ConfigError(
                f"The token of the profile {name} is for {saved_for or 'Cloudflare'}, "
                f"so it is not sent to {settings.api_base_url or 'Cloudflare'}.",
                "Set CLOUDFLARE_API_TOKEN too, or unset CLOUDFLARE_API_BASE_URL.",
            )
        token = profiles.token(name)
        if token is None:
            raise ConfigError(
                f"The keyring has no token for the profile {name} on {saved_for or 'Cloudflare'}.",
                f"Save one with: k2tui login --profile {name}",
            )
    except ConfigError as error:
        return replace(settings, token_problem=error)
    where = "token_command" if profiles.get(name).token_command else "keyring"
    return replace(settings, token=token, sources=settings.sources | {"token": f"{where}, {_source(name)}"})


def _with_wrangler_account(settings: Settings) -> Settings:
    # A damaged wrangler file is reported when a name is looked up. It must not stop work by id.
    with suppress(FileError, ConfigError):
        if (wrangler := settings.wrangler()) and wrangler.account_id:
            sources = settings.sources | {"account_id": str(wrangler.path)}
            return replace(settings, account_id=wrangler.account_id, sources=sources)
    return settings
