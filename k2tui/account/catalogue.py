"""An account's streams and subscriptions: finding, listing and changing them."""

from contextlib import AsyncExitStack, suppress
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from k2tui.account.changes import StreamChange, checked_stream_name
from k2tui.account.references import checked_reference, chosen_stream, given_endpoint, is_chosen, near_names
from k2tui.api import AccountClient, RequestBudget, StreamClient, default_endpoint, is_loopback
from k2tui.config import Settings
from k2tui.errors import (
    AccessDenied,
    ConfigError,
    K2tuiError,
    ReadOnly,
    ServiceError,
    StreamNotFound,
    SubscriptionNotFound,
    UsageError,
)
from k2tui.model import StartAt, Stream, Subscription, is_id


class Target(Struct, frozen=True):
    """A stream to work on. Without Config Read there is no `stream`, and `name` is its binding or id."""

    id: str
    name: str
    endpoint: str
    stream: Stream | None = None


class Listing(Struct, frozen=True):
    subscriptions: list[Subscription]
    lag_problem: K2tuiError | None = None  # why the control plane did not give them, with their lag


class Catalogue:
    """Owns the clients, and is the one place that enforces read-only mode.

    Pass the same `budget` to each catalogue of a run, so that switching profiles does not renew it.
    """

    def __init__(self, settings: Settings, budget: RequestBudget | None = None) -> None:
        self.settings = settings
        self.budget = budget or RequestBudget()
        self._account_id = settings.account_id
        self._control: AccountClient | None = None
        self._clients: dict[tuple[str, str], StreamClient] = {}
        self._closing = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._closing.aclose()

    @property
    def control(self) -> AccountClient:
        if self._control is None:
            token, base = self.settings.require_token(), self.settings.api_base_url
            if base is None and is_loopback(self.settings.endpoint or ""):
                raise ConfigError(
                    "The endpoint is on this machine, so Cloudflare's API is not called.",
                    "Set CLOUDFLARE_API_BASE_URL to the local server's, for stream names and lag.",
                )
            self._control = AccountClient(token, base, budget=self.budget)
            self._closing.push_async_exit(self._control)
        return self._control

    def client(self, target: Target, *, anonymous_ok: bool = False) -> StreamClient:
        """`anonymous_ok` is for producing, since a public stream needs no token."""
        token = self.settings.token if anonymous_ok else self.settings.require_token()
        key = target.id, target.endpoint
        if key not in self._clients:
            self._clients[key] = StreamClient(target.id, token, target.endpoint)
            self._closing.push_async_exit(self._clients[key])
        return self._clients[key]

    def require_writable(self, action: str) -> None:
        """`action` completes "k2tui will not ...", as in "delete a stream"."""
        if self.settings.read_only:
            source = self.settings.sources.get("read_only", "--read-only")
            raise ReadOnly(f"k2tui will not {action} in read-only mode.", f"That mode is set by {source}.")

    async def account_id(self) -> str:
        """The account that is set or, failing that, the only one that the token can see."""
        if self._account_id is None:
            accounts = []
            with suppress(AccessDenied):
                accounts = await self.control.accounts()
            if len(accounts) != 1:
                seen = "".join(f"\n  {account.id}  {account.name}" for account in accounts)
                raise ConfigError(
                    "No account id is set, and the token does not point to a single account.",
                    "Set CLOUDFLARE_ACCOUNT_ID or pass --account. Stream names and lag also need "
                    f"K2 Config Read; a stream's id needs neither.{seen}",
                )
            self._account_id = accounts[0].id
        return self._account_id

    async def streams(self) -> list[Stream]:
        streams = await self.control.streams(await self.account_id())
        return sorted(streams, key=lambda stream: stream.name.casefold())

    async def stream(self, target: Target) -> Stream:
        """Its settings as they are now."""
        return await self.control.stream(await self.account_id(), target.id)

    def target(self, stream: Stream) -> Target:
        endpoint = given_endpoint(self.settings, stream.id, stream.name) or stream.endpoint
        return Target(stream.id, stream.name, endpoint, stream)

    async def resolve(self, text: str | None = None) -> Target:
        """The stream with this id, name or wrangler binding. None means the one in the settings."""
        text = checked_reference(chosen_stream(self.settings) if text is None else text)
        if is_id(text):
            return await self._by_id(text.lower(), text.lower())
        wrangler = self.settings.wrangler()
        bound = wrangler.stream_id(text) if wrangler else None
        try:
            streams = await self.streams()
        except (AccessDenied, ConfigError) as error:
            if bound is None:
                if isinstance(error, AccessDenied):
                    error.advice += "\nOr give the stream's id, which needs no Config permission."
                raise
            streams = []
        named = next((stream for stream in streams if stream.name.lower() == text.lower()), None)
        if wrangler and bound and named and named.id != bound:
            other = next((f"{stream.name} " for stream in streams if stream.id == bound), "")
            raise UsageError(
                f"{text} could be two streams: the one named {named.name} ({named.id}), "
                f"or {other}({bound}), which {wrangler.path} binds.",
                "Give the id of the one that you mean.",
            )
        if found := named or next((stream for stream in streams if stream.id == bound), None):
            endpoint = given_endpoint(self.settings, found.id, text) or found.endpoint
            return Target(found.id, found.name, endpoint, found)
        if bound:
            return await self._by_id(bound, text)
        names = [stream.name for stream in streams] + list(wrangler.bindings if wrangler else ())
        shown = self.settings.require_token().mask(text)
        raise StreamNotFound(
            f"There is no stream named {shown}.", near_names(text, names, "k2tui streams ls")
        )

    async def describe(self, target: Target) -> Target:
        """The same target with its name and settings, if they can be had."""
        if target.stream is None:
            with suppress(ServiceError, ConfigError):
                stream = await self.stream(target)
                return replace(target, name=stream.name, stream=stream)
        return target

    async def lags(self, target: Target) -> list[Subscription]:
        """The subscriptions, all measured at one moment. Each call spends from the budget."""
        return await self.control.subscriptions(await self.account_id(), target.id)

    async def listing(self, target: Target) -> Listing:
        """The subscriptions with their lag or, if the control plane will not give them, without."""
        try:
            return Listing(await self.lags(target))
        except (ServiceError, ConfigError) as problem:
            try:
                return Listing(await self.client(target).subscriptions(), problem)
            except AccessDenied:
                if isinstance(problem, AccessDenied | ConfigError):
                    raise
                raise problem from None  # the token may well be good for the control plane

    async def subscriptions(self, target: Target) -> list[Subscription]:
        return (await self.listing(target)).subscriptions

    async def subscription(self, target: Target, text: str, *, with_lag: bool = True) -> Subscription:
        """The subscription with this id, or this name in any case. Only lag takes the control plane."""
        listed = self.subscriptions(target) if with_lag else self.client(target).subscriptions()
        subscriptions, wanted = await listed, text.strip().lower()
        known = {each.name.lower(): each for each in subscriptions} | {
            each.id: each for each in subscriptions
        }
        if wanted not in known:
            raise SubscriptionNotFound(
                f"{target.name} has no subscription {self.settings.require_token().mask(text.strip())}.",
                near_names(wanted, [subscription.name for subscription in subscriptions], "k2tui subs ls"),
            )
        return known[wanted]

    async def create_subscription(self, target: Target, name: str, start_at: StartAt) -> str:
        self.require_writable("create a subscription")
        return await self.client(target).create_subscription(name, start_at)

    async def delete_subscription(self, target: Target, subscription_id: str) -> None:
        self.require_writable("delete a subscription")
        await self.client(target).delete_subscription(subscription_id)

    async def create_stream(self, name: str, change: StreamChange) -> Stream:
        self.require_writable("create a stream")
        name = checked_stream_name(name)
        change.check(None)
        return await self.control.create_stream(
            await self.account_id(),
            name,
            http=change.http_input(None),
            worker_binding=change.worker_binding,
            retention_seconds=change.retention_seconds,
        )

    async def update_stream(self, target: Target, change: StreamChange) -> Stream:
        self.require_writable("change a stream")
        stream = await self.stream(target)  # afresh, or we would undo a colleague's change
        change.check(stream)
        return await self.control.update_stream(
            await self.account_id(),
            target.id,
            http=change.http_input(stream),
            worker_binding=change.worker_binding,
            retention_seconds=change.retention_seconds,
        )

    async def delete_stream(self, target: Target) -> None:
        self.require_writable("delete a stream")
        await self.control.delete_stream(await self.account_id(), target.id)

    async def _by_id(self, stream_id: str, name: str) -> Target:
        if endpoint := given_endpoint(self.settings, stream_id, name):
            return Target(stream_id, name, endpoint)
        if self.settings.api_base_url is None:
            return Target(stream_id, name, default_endpoint(stream_id))
        try:
            return self.target(await self.control.stream(await self.account_id(), stream_id))
        except (AccessDenied, ConfigError) as error:
            error.advice += "\nThe API is not Cloudflare's, so the stream's URL has to come from it"
            error.advice += " or from --endpoint." if is_chosen(self.settings, stream_id, name) else "."
            raise
