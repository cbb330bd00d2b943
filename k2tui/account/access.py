"""Finds out what a token may do, by trying K2's own routes in ways that change nothing."""

from collections.abc import Awaitable
from contextlib import suppress

from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.streams import http_access
from k2tui.api import BUCKET_MS, ProduceRequest
from k2tui.errors import AccessDenied, ConfigError, K2Error, ServiceError
from k2tui.model import Account, Permission, Stream

PURPOSES = {
    Permission.CONFIG_READ: "list streams and see lag",
    Permission.CONSUME: "read records and manage subscriptions",
    Permission.PRODUCE: "send and redrive records",
    Permission.CONFIG_WRITE: "create, change and delete streams",
    Permission.ANALYTICS: "see traffic, and lag in time",
}

_INVALID_REQUEST = 10204
_STREAM_NOT_FOUND = 10200
_NO_STREAM = "0" * 32
_NO_RECORDS = ProduceRequest(b'{"records":[]}', 0)


class Grant(Struct, frozen=True):
    """What trying one permission showed."""

    allowed: bool | None  # None: it could not be tried
    note: str = ""
    denial: AccessDenied | None = None


class Access(Struct, frozen=True):
    """What a token may do, and what it saw while that was tried."""

    grants: dict[Permission, Grant]
    account_id: str | None
    accounts: list[Account] | None  # None: the token was refused the list
    streams: list[Stream]

    def allows(self, permission: Permission) -> bool:
        return self.grants[permission].allowed is True

    def lacks(self) -> list[str]:
        """Returns a line on each permission that was refused."""
        refused = [permission for permission, grant in self.grants.items() if grant.allowed is False]
        return [f"The token lacks {name}, which it needs to {PURPOSES[name]}." for name in refused]

    def require_usable(self) -> None:
        """Raises unless the token is shown to be good, with an account that fits it."""
        if any(grant.allowed for grant in self.grants.values()):
            return
        listed = "".join(f"\n  {account.id}  {account.name}" for account in self.accounts or ())
        if self.accounts and self.account_id not in [account.id for account in self.accounts]:
            cause = "is not for that account" if self.account_id else "is for several accounts"
            raise ConfigError(f"The token {cause}.", f"Choose one of its accounts:{listed}")
        if denial := self.grants[Permission.CONSUME].denial:
            raise denial
        if self.accounts:
            return  # The token is valid. It may have only Consume, which cannot be tried without a stream.
        if self.account_id:
            cause = "it cannot list this account's streams"
        else:
            cause = "it does not say which account it is for"
        raise ConfigError(
            f"K2 refused the token, or {cause}.",
            "Check the token and give the account id. If it has only K2 Consume, give a stream's id too.",
        )


async def check_access(catalogue: Catalogue, *, writes: bool = False) -> Access:
    """Returns what the token may do.

    With `writes`, and unless read-only, it also makes requests that K2 can only refuse:
    it produces no records, and changes a stream that does not exist.
    """
    catalogue.settings.require_token()
    account_id: str | None = None
    streams: list[Stream] = []
    try:
        account_id = await catalogue.account_id()
        streams = await catalogue.streams()
        read = Grant(True)
    except AccessDenied as denial:
        read = Grant(allowed=False, note=denial.message, denial=denial)
    except ConfigError:
        read = Grant(None, "no account id is set")

    accounts = None
    if not read.allowed:
        with suppress(AccessDenied, ConfigError):
            accounts = await catalogue.control.accounts()

    target = await _sample_stream(catalogue, streams, can_list=bool(read.allowed))
    reason = "not tried in read-only mode" if writes else "not tried"
    untried = Grant(None, reason)
    grants = {
        Permission.CONFIG_READ: read,
        Permission.CONSUME: untried,
        Permission.PRODUCE: untried,
        Permission.CONFIG_WRITE: untried,
    }
    if target:
        grants[Permission.CONSUME] = await _try(catalogue.client(target).subscriptions())
    else:
        grants[Permission.CONSUME] = Grant(None, "there is no stream to try it on")
    if read.allowed is False:
        grants[Permission.CONFIG_WRITE] = Grant(
            allowed=False, note=f"it would include {Permission.CONFIG_READ}"
        )
    if writes and not catalogue.settings.read_only:
        grants[Permission.PRODUCE] = await _try_produce(catalogue, streams, target)
        if account_id and read.allowed:
            change = catalogue.control.update_stream(account_id, _NO_STREAM, worker_binding=True)
            grants[Permission.CONFIG_WRITE] = await _try(change, passes_with=_STREAM_NOT_FOUND)
        elif read.allowed is None:
            grants[Permission.CONFIG_WRITE] = read
    return Access(grants, account_id, accounts, streams)


async def try_metrics(catalogue: Catalogue, access: Access) -> Grant:
    """Tries Account Analytics Read. It is apart from the others, since k2tui does well without it."""
    if not access.account_id:
        return Grant(None, "no account id is set")
    stream_id = access.streams[0].id if access.streams else _NO_STREAM
    now = catalogue.clock.now_ms()
    return await _try(catalogue.traffic([stream_id], now - BUCKET_MS, now))


async def _sample_stream(catalogue: Catalogue, streams: list[Stream], *, can_list: bool) -> Target | None:
    """Returns a stream to try permissions on: the one in the settings, or else the first."""
    if catalogue.settings.stream or catalogue.settings.endpoint:
        try:
            return await catalogue.resolve()
        except (AccessDenied, ConfigError):
            if can_list:
                raise
    if streams:
        return catalogue.target(streams[0])
    return None


async def _try_produce(catalogue: Catalogue, streams: list[Stream], chosen: Target | None) -> Grant:
    # Only a stream that asks for a token tells anything about this one.
    private = next((stream for stream in streams if http_access(stream) == "private"), None)
    if private:
        return await _try(catalogue.client(catalogue.target(private)).send(_NO_RECORDS), _INVALID_REQUEST)
    if streams or not chosen:
        return Grant(None, "there is no stream with a private HTTP input to try it on")
    grant = await _try(catalogue.client(chosen).send(_NO_RECORDS), _INVALID_REQUEST)
    if grant.allowed:
        return Grant(None, "this stream takes its records, but may be public")
    return grant


async def _try(request: Awaitable[object], passes_with: int | None = None) -> Grant:
    """Returns whether the token may make a request. The error code `passes_with` also means that it may."""
    try:
        await request
    except AccessDenied as denial:
        return Grant(allowed=False, note=denial.message, denial=denial)
    except ServiceError as error:
        if not (isinstance(error, K2Error) and passes_with and error.code == passes_with):
            return Grant(None, error.message)
    return Grant(True)
