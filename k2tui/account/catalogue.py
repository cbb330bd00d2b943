"""An account's streams and subscriptions: finding, listing and changing them."""

import asyncio
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from difflib import get_close_matches
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from k2tui.account.streams import StreamChange, checked_stream_name
from k2tui.api import (
    AccountClient,
    Backlog,
    K2Clock,
    RequestBudget,
    StreamClient,
    default_endpoint,
    is_loopback,
)
from k2tui.api.account import OnRefusal
from k2tui.config import Settings
from k2tui.config.wrangler import Wrangler
from k2tui.errors import (
    AccessDenied,
    ConfigError,
    FileError,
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

    def __init__(
        self,
        settings: Settings,
        budget: RequestBudget | None = None,
        on_notice: Callable[[str], object] = lambda notice: None,
    ) -> None:
        self.settings = settings
        self.budget = budget or RequestBudget()
        self.clock = K2Clock(on_notice)  # every reply to any of the clients corrects it
        # Called with every answer on lag, whoever asked, so that the monitor need not repeat the request.
        self.on_lags: Callable[[Target, list[Subscription]], object] = lambda target, subscriptions: None
        self._on_notice = on_notice
        self._has_reported_wrangler = False
        self._account_id = settings.account_id
        self._finding_account = asyncio.Lock()  # so that readers that start together make one request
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
            token = self.settings.require_token()
            base = self.settings.api_base_url
            if base is None and is_loopback(self.settings.endpoint or ""):
                raise ConfigError(
                    "The endpoint is on this machine, so Cloudflare's API is not called.",
                    "Set CLOUDFLARE_API_BASE_URL to the local server's, for stream names and lag.",
                )
            self._control = AccountClient(token, base, budget=self.budget, clock=self.clock)
            self._closing.push_async_exit(self._control)
        return self._control

    def client(self, target: Target, *, anonymous_ok: bool = False) -> StreamClient:
        """Returns the stream's client. `anonymous_ok` is for producing: a public stream needs no token."""
        token = self.settings.token if anonymous_ok else self.settings.require_token()
        key = target.id, target.endpoint
        if key not in self._clients:
            self._clients[key] = StreamClient(target.id, token, target.endpoint, clock=self.clock)
            self._closing.push_async_exit(self._clients[key])
        return self._clients[key]

    async def now_ms(self, target: Target) -> int:
        """Returns the time by K2's clock. If no reply has told it yet, this asks the stream's endpoint."""
        if not self.clock.is_measured:
            with suppress(AccessDenied):  # only the reply's date counts, and a refusal has one too
                await self.client(target).subscriptions("k2tui-clock")
        return self.clock.now_ms()

    def require_writable(self, action: str) -> None:
        """Raises in read-only mode. `action` completes "k2tui will not ...", as in "delete a stream"."""
        if self.settings.read_only:
            source = self.settings.sources.get("read_only", "--read-only")
            raise ReadOnly(f"k2tui will not {action} in read-only mode.", f"That mode is set by {source}.")

    async def account_id(self) -> str:
        """Returns the account that is set or, failing that, the only one that the token can see."""
        async with self._finding_account:
            if not self._account_id:
                self._account_id = await self._only_account()
        return self._account_id

    async def streams(self) -> list[Stream]:
        streams = await self.control.streams(await self.account_id())
        return sorted(streams, key=lambda stream: stream.name.casefold())

    async def stream(self, target: Target) -> Stream:
        """Returns the stream's settings as they are now."""
        return await self.control.stream(await self.account_id(), target.id)

    def target(self, stream: Stream) -> Target:
        endpoint = _given_endpoint(self.settings, stream.id, stream.name) or stream.endpoint
        return Target(stream.id, stream.name, endpoint, stream)

    async def all_targets(self) -> list[Target]:
        """Returns every stream of the account, by name."""
        return [self.target(stream) for stream in await self.streams()]

    async def resolve(self, text: str | None = None) -> Target:
        """Returns the stream with this id, name or wrangler binding. None means the one in the settings."""
        texts = [] if text is None else [text]
        targets = await self.resolve_many(texts)
        return targets[0]

    async def resolve_many(self, texts: Sequence[str]) -> list[Target]:
        """Returns each of these streams once, in the order given, from a single list of the account.

        No text means the stream in the settings. Ids and bindings work without the list.
        """
        texts = [_checked_reference(text) for text in texts or [_chosen_stream(self.settings)]]
        streams: list[Stream] = []
        refusal = None
        if len(texts) > 1 or not is_id(texts[0]):
            try:
                streams = await self.streams()
            except (AccessDenied, ConfigError) as error:
                refusal = error
        wrangler = None
        if not all(map(is_id, texts)):
            wrangler = self._wrangler()
        targets = [await self._find(text, streams, wrangler, refusal) for text in texts]
        return list({target.id: target for target in targets}.values())

    async def _find(
        self, text: str, streams: Sequence[Stream], wrangler: Wrangler | None, refusal: K2tuiError | None
    ) -> Target:
        """Returns the stream that `text` means. `refusal` is why `streams` could not be listed."""
        if is_id(text):
            listed = next((stream for stream in streams if stream.id == text.lower()), None)
            if listed:
                return self.target(listed)
            return await self._by_id(text.lower(), text.lower())
        bound = wrangler.stream_id(text) if wrangler else None
        named = next((stream for stream in streams if stream.name.lower() == text.lower()), None)
        if wrangler and (bound or not named):
            self._report_wrangler(wrangler.notices)
        if refusal and bound is None:
            if isinstance(refusal, AccessDenied):
                refusal.advice += "\nOr give the stream's id, which needs no Config permission."
            raise refusal
        if wrangler and bound and named and named.id != bound:
            other = next((f"{stream.name} " for stream in streams if stream.id == bound), "")
            raise UsageError(
                f"{text} could be two streams: the one named {named.name} ({named.id}), "
                f"or {other}({bound}), which {wrangler.path} binds.",
                "Give the id of the one that you mean.",
            )
        if found := named or next((stream for stream in streams if stream.id == bound), None):
            endpoint = _given_endpoint(self.settings, found.id, text) or found.endpoint
            return Target(found.id, found.name, endpoint, found)
        if bound:
            return await self._by_id(bound, text)
        names = [stream.name for stream in streams]
        if wrangler:
            names += wrangler.bindings
        shown = self.settings.require_token().mask(text)
        raise StreamNotFound(
            f"There is no stream named {shown}.", _near_names(text, names, "k2tui streams ls")
        )

    async def describe(self, target: Target) -> Target:
        """Returns the same target with its name and settings, if they can be had."""
        if target.stream is None:
            with suppress(ServiceError, ConfigError):
                stream = await self.stream(target)
                return replace(target, name=stream.name, stream=stream)
        return target

    async def lags(self, target: Target) -> list[Subscription]:
        """Returns the subscriptions with their lag at one moment. Each call spends from the budget."""
        subscriptions = await self.control.subscriptions(await self.account_id(), target.id)
        self.on_lags(target, subscriptions)
        return subscriptions

    async def traffic(
        self,
        ids: Collection[str],
        since_ms: int,
        until_ms: int,
        on_refusal: OnRefusal = lambda stream_id, error: None,
    ) -> dict[str, dict[int, int]]:
        """Returns the bytes that each of these streams took in each five minutes, by K2's metrics."""
        return await self.control.traffic(await self.account_id(), ids, since_ms, until_ms, on_refusal)

    async def backlogs(
        self,
        subscription_ids: Mapping[Stream, Collection[str]],
        on_refusal: OnRefusal = lambda stream_id, error: None,
    ) -> dict[str, Backlog]:
        """Returns how far behind each of these subscriptions is, by K2's metrics."""
        return await self.control.backlogs(await self.account_id(), subscription_ids, on_refusal)

    async def listing(self, target: Target) -> Listing:
        """Returns the subscriptions with their lag or, if the control plane will not give them, without."""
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
        """Returns the one with this id, or this name in any case. Only lag needs the control plane."""
        if with_lag:
            subscriptions = await self.subscriptions(target)
        else:
            subscriptions = await self.client(target).subscriptions()
        wanted = text.strip().lower()
        known = {subscription.name.lower(): subscription for subscription in subscriptions}
        known |= {subscription.id: subscription for subscription in subscriptions}
        if wanted not in known:
            raise SubscriptionNotFound(
                f"{target.name} has no subscription {self.settings.require_token().mask(text.strip())}.",
                _near_names(wanted, [subscription.name for subscription in subscriptions], "k2tui subs ls"),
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
        stream = await self.stream(target)  # fetched again, or a colleague's change would be undone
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

    def _wrangler(self) -> Wrangler | None:
        """Returns the project's wrangler file. One that cannot be read must not stop a look-up by name."""
        try:
            return self.settings.wrangler()
        except FileError as error:
            self._report_wrangler([f"{error.message.rstrip('.')}. Wrangler's bindings are ignored."])
            return None

    def _report_wrangler(self, notices: Sequence[str]) -> None:
        if notices and not self._has_reported_wrangler:
            self._has_reported_wrangler = True
            self._on_notice(" ".join(notices))

    async def _only_account(self) -> str:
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
        return accounts[0].id

    async def _by_id(self, stream_id: str, name: str) -> Target:
        if endpoint := _given_endpoint(self.settings, stream_id, name):
            return Target(stream_id, name, endpoint)
        if self.settings.api_base_url is None:
            return Target(stream_id, name, default_endpoint(stream_id))
        try:
            return self.target(await self.control.stream(await self.account_id(), stream_id))
        except (AccessDenied, ConfigError) as error:
            error.advice += "\nThe API is not Cloudflare's, so the stream's URL has to come from it"
            if _is_chosen(self.settings, stream_id, name):
                error.advice += " or from --endpoint"
            error.advice += "."
            raise


def _chosen_stream(settings: Settings) -> str:
    ids = _ids_in(settings.endpoint)
    if not (settings.stream or ids):
        raise UsageError("No stream is chosen.", "Give its name or id with -s, or set K2_STREAM_ID.")
    return settings.stream or ids[-1]


def _is_chosen(settings: Settings, stream_id: str, name: str) -> bool:
    """Returns whether the settings name this stream, directly or in their endpoint."""
    chosen = (settings.stream or "").lower()
    return chosen in (stream_id, name.lower()) or stream_id in _ids_in(settings.endpoint)[-1:]


def _given_endpoint(settings: Settings, stream_id: str, name: str) -> str | None:
    """Returns `--endpoint` if it is this stream's. A redrive's other stream must not be sent there."""
    if _is_chosen(settings, stream_id, name):
        return settings.endpoint
    return None


def _checked_reference(text: str) -> str:
    if not re.fullmatch(r"[\w$-]{1,128}", text.strip()):
        raise UsageError(
            "That is not a stream's name, id or binding.",
            "A name has only letters, digits and underscores. For a URL, use --endpoint.",
        )
    return text.strip()


def _ids_in(url: str | None) -> list[str]:
    return re.findall(r"\b[0-9a-f]{32}\b", (url or "").lower())


def _near_names(text: str, names: Sequence[str], command: str) -> str:
    close = get_close_matches(text.lower(), [name.lower() for name in names])
    near = [name for name in names if name.lower() in close or text.lower() in name.lower()]
    if near:
        return f"Did you mean {' or '.join(near[:5])}?"
    return f"`{command}` lists them."
