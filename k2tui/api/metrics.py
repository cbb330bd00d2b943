"""K2's metrics in Cloudflare's GraphQL API: the queries, and what their replies mean.

The figures are sampled and minutes late. Values are written into the query, since the names of the
schema's input types are not published; each is a checked id or a time.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct, field
from msgspec.json import Decoder

from k2tui.api.wire import TOKENS_PAGE, bad_reply, server_words
from k2tui.errors import AccessDenied, K2Error
from k2tui.model import Moment, Permission, Stream, checked_id
from k2tui.units import iso, to_ms

Group = TypeVar("Group")

BUCKET_MS = 300_000
LONGEST_RANGE_S = 30 * 86_400

# K2's own limits are not published. Cloudflare's other datasets allow about 50 datasets in a request, and 30
# fields in each. A subscription takes two fields, or three if its alias counts.
MOST_DATASETS = 40
_MOST_SUBSCRIPTIONS = 10
_MOST_GROUPS = 10_000
_DENIAL = re.compile(r"authz|authori[sz]|authenticat|permission|access", re.IGNORECASE)


class Backlog(Struct, frozen=True):
    """About how many records a subscription has not committed, and the age of the oldest."""

    records: int
    age_ms: int | None


class Dataset(NamedTuple):
    """One part of a query: a stream's traffic, or the backlogs of some of its subscriptions."""

    stream_id: str
    since_ms: int
    until_ms: int
    subscription_ids: Sequence[str] = ()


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
        """Returns the groups of each dataset, by its alias. Raises if any part of the query was refused."""
        accounts = None
        if self.data and self.data.viewer:
            accounts = self.data.viewer.accounts
        answers = accounts[0] if accounts else None
        if answers and not self.errors:
            return {alias: groups for alias, groups in answers.items() if groups is not None}
        if not self.errors and accounts != []:
            raise bad_reply("it holds neither metrics nor an error")
        failure = _Failure("the token has no access to this account")
        if self.errors:
            failure = self.errors[0]
        message = f"K2 metrics: {server_words(failure.message, mask)}"
        if _DENIAL.search(f"{failure.message} {(failure.extensions or {}).get('code')}"):
            denial = AccessDenied(message, f"Give the token {Permission.ANALYTICS} at {TOKENS_PAGE}")
            denial.permission = Permission.ANALYTICS
            raise denial
        raise K2Error(message, "Metrics are in beta. Everything else works without them.", status=200)


# Not strict, since 64-bit counts may come as strings, as lag does.
TRAFFIC = Decoder(MetricsReply[_ProduceGroup], strict=False)
BACKLOGS = Decoder(MetricsReply[dict[str, _LagMaximum | None]], strict=False)


def traffic_field(dataset: Dataset) -> str:
    limit = min((dataset.until_ms - dataset.since_ms) // BUCKET_MS + 2, _MOST_GROUPS)
    return (
        f"k2ProduceAdaptiveGroups(limit: {limit}, {_filter(dataset)}, orderBy: [datetimeFiveMinutes_ASC]) "
        "{ sum { bytes } dimensions { datetimeFiveMinutes } }"
    )


def bytes_by_bucket(groups: Iterable[_ProduceGroup]) -> dict[int, int]:
    buckets: dict[int, int] = {}
    for group in groups:
        start_ms = to_ms(group.dimensions.start)
        buckets[start_ms] = buckets.get(start_ms, 0) + round(group.sum.bytes)
    return buckets


def backlog_datasets(stream: Stream, subscription_ids: Sequence[str], now_ms: int) -> list[Dataset]:
    # A range shorter than the retention would leave the oldest unread records out.
    since_ms = now_ms - 1000 * stream.retention_seconds
    return [
        Dataset(stream.id, since_ms, now_ms, subscription_ids[start : start + _MOST_SUBSCRIPTIONS])
        for start in range(0, len(subscription_ids), _MOST_SUBSCRIPTIONS)
    ]


def backlogs_field(dataset: Dataset) -> str:
    maxima = []
    for subscription_id in dataset.subscription_ids:
        alias = "s" + checked_id(subscription_id, "subscription")  # a GraphQL name cannot start with a digit
        maxima.append(f'{alias}: max(subscriptionId: "{subscription_id}") {{ records timeMs }}')
    return f"k2SubscriptionLagAdaptiveGroups(limit: 1, {_filter(dataset)}) {{ {' '.join(maxima)} }}"


def backlogs_by_id(groups: Iterable[Mapping[str, _LagMaximum | None]]) -> dict[str, Backlog]:
    backlogs = {}
    for group in groups:
        for alias, found in group.items():
            if found and found.records is not None:
                age_ms = None if found.age_ms is None else round(found.age_ms)
                backlogs[alias.removeprefix("s")] = Backlog(round(found.records), age_ms)
    return backlogs


def query(account_id: str, fields: Mapping[str, str]) -> str:
    """Returns a query for an account's `fields`, which are given by their aliases."""
    account = f'accounts(filter: {{accountTag: "{checked_id(account_id, "account")}"}})'
    selection = " ".join(f"{alias}: {text}" for alias, text in fields.items())
    return f"query {{ viewer {{ {account} {{ {selection} }} }} }}"


def halves(datasets: Sequence[Dataset]) -> list[Sequence[Dataset]]:
    """Returns two smaller requests in place of one that was refused, or none if it cannot be split."""
    if len(datasets) > 1:
        middle = len(datasets) // 2
        return [datasets[:middle], datasets[middle:]]
    [dataset] = datasets
    ids = dataset.subscription_ids
    if len(ids) < 2:
        return []
    middle = len(ids) // 2
    return [[dataset._replace(subscription_ids=part)] for part in (ids[:middle], ids[middle:])]


def _filter(dataset: Dataset) -> str:
    """Returns the dataset's filter, widened to whole seconds but never past the longest range."""
    until_s = math.ceil(dataset.until_ms / 1000)
    since_s = max(dataset.since_ms // 1000, until_s - LONGEST_RANGE_S)
    since, until = (f"{iso(1000 * seconds)[:19]}Z" for seconds in (since_s, until_s))
    stream_id = checked_id(dataset.stream_id, "stream")
    return f'filter: {{streamId: "{stream_id}", datetime_geq: "{since}", datetime_lt: "{until}"}}'
