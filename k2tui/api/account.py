"""The control plane: an account's streams, their subscriptions with lag, and their metrics."""

import itertools
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from msgspec.json import Decoder

from k2tui.api import metrics, wire
from k2tui.api.clock import K2Clock
from k2tui.api.retry import Backoff, RequestBudget, RetryPolicy
from k2tui.api.transport import Client, Transport, checked_url
from k2tui.errors import AccessDenied, K2Error, ServiceError, UsageError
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
OnRefusal = Callable[[str, ServiceError], object]  # takes a stream's id, and why its metrics are missing

_GRAPHQL = "/graphql"
_QUERIES_ALLOWED = 300  # by Cloudflare, in five minutes
_FEWEST_DATASETS = 5
_MOST_SPLITS = 6  # for one call, since each costs two more requests
_KEPT_FROM_SPLITS = 10  # requests of the budget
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
        self._metrics_budget = RequestBudget(_QUERIES_ALLOWED)
        self._datasets_per_request = metrics.MOST_DATASETS
        url = CLOUDFLARE_API
        if base_url is not None:
            url = checked_url(base_url, "API base URL")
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
        self,
        account_id: str,
        stream_ids: Collection[str],
        since_ms: int,
        until_ms: int,
        on_refusal: OnRefusal = lambda stream_id, error: None,
    ) -> dict[str, dict[int, int]]:
        """Returns about how many bytes each stream took, by the start of each five minutes that had any.

        It covers the last 30 days of the range at most. A stream that K2 refused goes to `on_refusal`.
        """
        datasets = [metrics.Dataset(stream_id, since_ms, until_ms) for stream_id in stream_ids]
        answers = await self._metrics(
            account_id, datasets, metrics.traffic_field, metrics.TRAFFIC, on_refusal
        )
        return {stream_id: metrics.bytes_by_bucket(groups) for stream_id, groups in answers.items()}

    async def backlogs(
        self,
        account_id: str,
        subscription_ids: Mapping[Stream, Collection[str]],
        on_refusal: OnRefusal = lambda stream_id, error: None,
    ) -> dict[str, metrics.Backlog]:
        """Returns about how far behind each subscription is, by its id, leaving out those with no figure."""
        datasets = []
        for stream, ids in subscription_ids.items():
            datasets += metrics.backlog_datasets(stream, list(ids), self.clock.now_ms())
        answers = await self._metrics(
            account_id, datasets, metrics.backlogs_field, metrics.BACKLOGS, on_refusal
        )
        return metrics.backlogs_by_id(itertools.chain.from_iterable(answers.values()))

    async def _metrics(
        self,
        account_id: str,
        datasets: Sequence[metrics.Dataset],
        field_of: Callable[[metrics.Dataset], str],
        decoder: Decoder[metrics.MetricsReply[T]],
        on_refusal: OnRefusal,
    ) -> dict[str, list[T]]:
        """Returns each stream's groups, in as few requests as K2 allows. Raises if none was answered.

        One refused dataset fails its whole request, so a refused request is split and sent again.
        """
        size = self._datasets_per_request
        requests = deque(datasets[start : start + size] for start in range(0, len(datasets), size))
        splits = 0
        answers: dict[str, list[T]] = {}
        refusals: dict[str, ServiceError] = {}
        while requests:
            request = requests.popleft()
            fields = {f"d{number}": field_of(dataset) for number, dataset in enumerate(request)}
            try:
                groups = await self._ask_metrics(metrics.query(account_id, fields), decoder)
            except ServiceError as error:
                if isinstance(error, K2Error) and error.status == 429:  # it may only have cost too much
                    self._datasets_per_request = max(len(request) // 2, _FEWEST_DATASETS)
                can_split = splits < _MOST_SPLITS and self.budget.remaining > _KEPT_FROM_SPLITS
                if can_split and _is_query_refused(error) and (smaller := metrics.halves(request)):
                    requests.extend(smaller)
                    splits += 1
                else:
                    refusals.update({dataset.stream_id: error for dataset in request})
                continue
            for alias, dataset in zip(fields, request, strict=True):
                if alias in groups:
                    answers.setdefault(dataset.stream_id, []).extend(groups[alias])
        if refusals and not answers:
            raise next(iter(refusals.values()))
        for stream_id, refusal in refusals.items():
            on_refusal(stream_id, refusal)
        return answers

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
        if path == _GRAPHQL:
            permission = Permission.ANALYTICS
        elif method == "GET":
            permission = Permission.CONFIG_READ
        else:
            permission = Permission.CONFIG_WRITE
        denials = itertools.count(1)

        async def attempt() -> T:
            if path == _GRAPHQL:
                self._metrics_budget.spend()
            self.budget.spend()
            try:
                return wire.decode(await self._transport.request(method, path, permission, body), decoder)
            except ServiceError as error:
                # GraphQL has limits of its own, so its refusal says nothing about the other routes.
                limited = self._metrics_budget if path == _GRAPHQL else self.budget
                limited.block(error.retry_after or 0)
                if isinstance(error, AccessDenied):
                    # Now and then Cloudflare refuses a good token with 10000, so that is retried once.
                    error.retryable = error.code == 10000 and next(denials) == 1
                elif method == "POST" and path != _GRAPHQL and error.may_have_acted:
                    error.retryable = False
                    error.advice = "The stream may have been created: look with `k2tui streams ls`."
                raise

        return await self._retry.run(attempt)


def _is_query_refused(error: ServiceError) -> bool:
    """Returns whether GraphQL refused the query itself, so that a smaller one may be answered."""
    return isinstance(error, K2Error) and error.code is None and error.status in (200, 400)


def _path(account_id: str, stream_id: str | None = None) -> str:
    streams = f"/accounts/{checked_id(account_id, 'account')}/k2/streams"
    if stream_id is None:
        return streams
    return f"{streams}/{checked_id(stream_id, 'stream')}"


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
        origins: Sequence[str] = ("*",)
        if http.cors and http.cors.origins is not None:
            origins = http.cors.origins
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
