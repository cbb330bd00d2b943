"""K2's metrics in Cloudflare's GraphQL API: the queries, and what their replies mean.

The figures are sampled and minutes late. Values are written into the query, since the names of the
schema's input types are not published; each is a checked id or a time.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

from msgspec import Struct, field
from msgspec.json import Decoder

from k2tui.api.wire import TOKENS_PAGE, bad_reply, server_words
from k2tui.errors import AccessDenied, K2Error
from k2tui.model import Moment, Permission, Stream, checked_id
from k2tui.units import iso, to_ms

Group = TypeVar("Group")

BUCKET_MS = 300_000

_MOST_GROUPS = 10_000
_DENIAL = re.compile(r"authz|authori[sz]|authenticat|permission|access", re.IGNORECASE)


class Backlog(Struct, frozen=True):
    """About how many records a subscription has not committed, and the age of the oldest."""

    records: int
    age_ms: int | None


class _Sum(Struct):
    bytes: float


class _Dimensions(Struct):
    start: Moment = field(name="datetimeFiveMinutes")


class _ProduceGroup(Struct):
    sum: _Sum
    dimensions: _Dimensions


class _LagMaximum(Struct):
    records: float | None = None
    age_ms: float | None = field(name="timeMs", default=None)


class _Viewer(Struct, Generic[Group]):
    accounts: list[dict[str, list[Group] | None] | None] | None = None


class _Data(Struct, Generic[Group]):
    viewer: _Viewer[Group] | None = None


class _Failure(Struct):
    message: str = ""
    extensions: dict[str, object] | None = None


class MetricsReply(Struct, Generic[Group]):
    data: _Data[Group] | None = None
    errors: list[_Failure] | None = None

    def groups(self, mask: Callable[[str], str]) -> dict[str, list[Group]]:
        """Returns the groups of each stream that was answered for, by its id. Raises if none was."""
        accounts = self.data.viewer.accounts if self.data and self.data.viewer else None
        answers = (accounts[0] if accounts else None) or {}
        if found := {alias[1:]: groups for alias, groups in answers.items() if groups is not None}:
            return found
        if not self.errors and accounts != []:
            raise bad_reply("it holds neither metrics nor an error")
        failure = self.errors[0] if self.errors else _Failure("the token has no access to this account")
        message = f"K2 metrics: {server_words(failure.message, mask)}"
        if _DENIAL.search(f"{failure.message} {(failure.extensions or {}).get('code')}"):
            denial = AccessDenied(message, f"Give the token {Permission.ANALYTICS} at {TOKENS_PAGE}")
            denial.permission = Permission.ANALYTICS
            raise denial
        raise K2Error(message, "Metrics are in beta. Everything else works without them.", status=200)


# Not strict, since 64-bit counts may come as strings, as lag does.
TRAFFIC = Decoder(MetricsReply[_ProduceGroup], strict=False)
BACKLOGS = Decoder(MetricsReply[dict[str, _LagMaximum | None]], strict=False)


def traffic_query(account_id: str, stream_ids: Iterable[str], since_ms: int, until_ms: int) -> str:
    limit = min((until_ms - since_ms) // BUCKET_MS + 2, _MOST_GROUPS)
    return _query(
        account_id,
        (
            f"{_alias(stream_id, 'stream')}: k2ProduceAdaptiveGroups(limit: {limit}, "
            f"{_filter(stream_id, since_ms, until_ms)}, orderBy: [datetimeFiveMinutes_ASC]) "
            "{ sum { bytes } dimensions { datetimeFiveMinutes } }"
            for stream_id in stream_ids
        ),
    )


def bytes_by_bucket(groups: Iterable[_ProduceGroup]) -> dict[int, int]:
    buckets: dict[int, int] = {}
    for group in groups:
        start_ms = to_ms(group.dimensions.start)
        buckets[start_ms] = buckets.get(start_ms, 0) + round(group.sum.bytes)
    return buckets


def backlogs_query(account_id: str, subscription_ids: Mapping[Stream, Iterable[str]], now_ms: int) -> str:
    def dataset(stream: Stream, ids: Iterable[str]) -> str:
        # A range shorter than the retention would leave the oldest unread records out.
        within = _filter(stream.id, now_ms - 1000 * stream.retention_seconds, now_ms)
        maxima = " ".join(
            f'{_alias(each, "subscription")}: max(subscriptionId: "{each}") {{ records timeMs }}'
            for each in ids
        )
        alias = _alias(stream.id, "stream")
        return f"{alias}: k2SubscriptionLagAdaptiveGroups(limit: 1, {within}) {{ {maxima} }}"

    return _query(account_id, (dataset(stream, ids) for stream, ids in subscription_ids.items()))


def backlogs_by_id(groups: Iterable[Mapping[str, _LagMaximum | None]]) -> dict[str, Backlog]:
    return {
        alias[1:]: Backlog(round(found.records), None if found.age_ms is None else round(found.age_ms))
        for group in groups
        for alias, found in group.items()
        if found and found.records is not None
    }


def _query(account_id: str, datasets: Iterable[str]) -> str:
    account = f'accounts(filter: {{accountTag: "{checked_id(account_id, "account")}"}})'
    return f"query {{ viewer {{ {account} {{ {' '.join(datasets)} }} }} }}"


def _filter(stream_id: str, since_ms: int, until_ms: int) -> str:
    since, until = (f"{iso(moment)[:19]}Z" for moment in (since_ms, until_ms + 999))  # whole seconds
    return f'filter: {{streamId: "{stream_id}", datetime_geq: "{since}", datetime_lt: "{until}"}}'


def _alias(identifier: str, what: str) -> str:
    """Returns the id behind a letter, since a GraphQL name cannot start with a digit."""
    return f"s{checked_id(identifier, what)}"
