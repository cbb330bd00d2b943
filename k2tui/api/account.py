"""The control plane: an account's streams, their subscriptions with lag, and their metrics."""

import itertools
from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec.json import Decoder

from k2tui.api import metrics, wire
from k2tui.api.clock import K2Clock
from k2tui.api.retry import Backoff, RequestBudget, RetryPolicy
from k2tui.api.transport import Client, Transport, checked_url
from k2tui.errors import AccessDenied, ServiceError, UsageError
from k2tui.model import (
    CLOUDFLARE_API,
    Account,
    HttpInput,
    Permission,
    Stream,
    Subscription,
    Token,
    checked_id,
)

T = TypeVar("T")
Listed = TypeVar("Listed", Account, Stream)

_GRAPHQL = "/graphql"
_ACCOUNTS = Decoder(wire.Envelope[list[Account]])
_STREAM = Decoder(wire.Envelope[Stream])
_STREAMS = Decoder(wire.Envelope[list[Stream]])
_SUBSCRIPTIONS = Decoder(wire.Envelope[list[Subscription]])
_RETRY = RetryPolicy(attempts=4, backoff=Backoff(first=0.2))  # few, since each spends the budget


class AccountClient(Client):
    """Lists and changes streams. Past its `budget`, a call raises `RateLimited` and sends nothing."""

    def __init__(
        self,
        token: Token | str,
        base_url: str | None = None,
        *,
        budget: RequestBudget | None = None,
        retry: RetryPolicy = _RETRY,
        clock: K2Clock | None = None,
    ) -> None:
        self.budget = budget or RequestBudget()
        self._retry = retry
        url = CLOUDFLARE_API if base_url is None else checked_url(base_url, "API base URL")
        self._transport = Transport(url, token, clock)

    async def accounts(self) -> list[Account]:
        """May be empty, or refused, for a token that is good for K2."""
        return await self._pages("/accounts?per_page=50", _ACCOUNTS)

    async def streams(self, account_id: str) -> list[Stream]:
        return await self._pages(f"{_path(account_id)}?per_page=100", _STREAMS)

    async def stream(self, account_id: str, stream_id: str) -> Stream:
        return (await self._call("GET", _path(account_id, stream_id), _STREAM)).result

    async def create_stream(
        self,
        account_id: str,
        name: str,
        *,
        http: HttpInput | None = None,
        worker_binding: bool | None = None,
        retention_seconds: int | None = None,
    ) -> Stream:
        body = {"name": name, **_settings(http, worker_binding, retention_seconds)}
        return (await self._call("POST", _path(account_id), _STREAM, body)).result

    async def update_stream(
        self,
        account_id: str,
        stream_id: str,
        *,
        http: HttpInput | None = None,
        worker_binding: bool | None = None,
        retention_seconds: int | None = None,
    ) -> Stream:
        """Changes what is not None. `http` is sent whole, so start from the stream's present one."""
        body = _settings(http, worker_binding, retention_seconds)
        return (await self._call("PATCH", _path(account_id, stream_id), _STREAM, body)).result

    async def delete_stream(self, account_id: str, stream_id: str) -> None:
        await self._call("DELETE", _path(account_id, stream_id), wire.DONE)

    async def subscriptions(self, account_id: str, stream_id: str) -> list[Subscription]:
        path = f"{_path(account_id, stream_id)}/subscriptions"
        return (await self._call("GET", path, _SUBSCRIPTIONS)).result

    async def traffic(
        self, account_id: str, stream_ids: Collection[str], since_ms: int, until_ms: int
    ) -> dict[str, dict[int, int]]:
        """Returns about how many bytes each stream took, by the start of each five minutes that had any.

        It is one request. A stream that K2 did not answer for is left out.
        """
        if not stream_ids:
            return {}
        query = metrics.traffic_query(account_id, stream_ids, since_ms, until_ms)
        answers = await self._ask_metrics(query, metrics.TRAFFIC)
        return {stream_id: metrics.bytes_by_bucket(groups) for stream_id, groups in answers.items()}

    async def backlogs(
        self, account_id: str, subscription_ids: Mapping[Stream, Collection[str]]
    ) -> dict[str, metrics.Backlog]:
        """Returns about how far behind each subscription is, by its id, leaving out those with no figure.

        It is one request, however many streams there are.
        """
        if not (wanted := {stream: ids for stream, ids in subscription_ids.items() if ids}):
            return {}
        query = metrics.backlogs_query(account_id, wanted, self.clock.now_ms())
        answers = await self._ask_metrics(query, metrics.BACKLOGS)
        return metrics.backlogs_by_id(itertools.chain.from_iterable(answers.values()))

    async def _ask_metrics(self, query: str, decoder: Decoder[metrics.MetricsReply[T]]) -> dict[str, list[T]]:
        reply = await self._call("POST", _GRAPHQL, decoder, {"query": query, "variables": {}})
        return reply.groups(self._transport.mask)

    async def _pages(self, path: str, decoder: Decoder[wire.Envelope[list[Listed]]]) -> list[Listed]:
        rows: dict[str, Listed] = {}  # by id, since a row can move to the next page between two requests
        for page in itertools.count(1):
            reply = await self._call("GET", f"{path}&page={page}", decoder)
            before = len(rows)
            rows |= {row.id: row for row in reply.result}
            total = reply.result_info.total_count if reply.result_info else None
            if len(rows) == before or (total is not None and len(rows) >= total):
                break
        return list(rows.values())

    async def _call(self, method: str, path: str, decoder: Decoder[T], body: object = None) -> T:
        permission = Permission.CONFIG_READ if method == "GET" else Permission.CONFIG_WRITE
        permission = Permission.ANALYTICS if path == _GRAPHQL else permission
        denials = itertools.count(1)

        async def attempt() -> T:
            self.budget.spend()
            try:
                return wire.decode(await self._transport.request(method, path, permission, body), decoder)
            except ServiceError as error:
                self.budget.block(error.retry_after or 0)
                if isinstance(error, AccessDenied):
                    # A good token gets a passing 10000 now and then.
                    error.retryable = error.code == 10000 and next(denials) == 1
                elif method == "POST" and path != _GRAPHQL and error.may_have_acted:
                    error.retryable = False
                    error.advice = "The stream may have been created: look with `k2tui streams ls`."
                raise

        return await self._retry.run(attempt)


def _path(account_id: str, stream_id: str | None = None) -> str:
    streams = f"/accounts/{checked_id(account_id, 'account')}/k2/streams"
    return streams if stream_id is None else f"{streams}/{checked_id(stream_id, 'stream')}"


def _settings(
    http: HttpInput | None, worker_binding: bool | None, retention_seconds: int | None
) -> dict[str, object]:
    settings: dict[str, object] = {}
    if http is not None:
        # K2's docs disagree on the defaults and on whether PATCH merges, so every field is stated.
        if http.enabled and http.authentication is None:
            raise UsageError(
                "K2 does not say whether this stream's HTTP input asks for a token.",
                "Choose whether it should, along with this change.",
            )
        origins = http.cors.origins if http.cors and http.cors.origins is not None else ("*",)
        settings["http"] = {
            "enabled": http.enabled,
            "authentication": http.authentication is not False,
            "cors": {"origins": origins},
        }
    if worker_binding is not None:
        settings["worker_binding"] = {"enabled": worker_binding}
    if retention_seconds is not None:
        settings["retention_seconds"] = retention_seconds
    return settings
