"""K2's two documented datasets in Cloudflare's GraphQL API. It is slow to import."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from graphql import GraphQLError, GraphQLResolveInfo, build_schema, graphql_sync
from msgspec import Struct, json

from k2tui.emulator.account import Account, Stream
from k2tui.emulator.calls import Call
from k2tui.emulator.replies import Reply, rfc3339
from k2tui.emulator.switches import Switches

# K2's own limits are not published, so these are the ones of Cloudflare's other datasets.
_MOST_DATASETS = 50  # in a request
_MOST_FIELDS = 30  # in a dataset

_SCHEMA = build_schema("""
    scalar string
    scalar uint64
    scalar Time

    type Query { viewer: Viewer }
    type Viewer { accounts(filter: AccountFilter!): [Account] }
    input AccountFilter { accountTag: string! }
    type Account {
        k2ProduceAdaptiveGroups(limit: uint64!, filter: K2Filter!, orderBy: [K2Order!]): [ProduceGroup!]
        k2SubscriptionLagAdaptiveGroups(limit: uint64!, filter: K2Filter!): [LagGroup!]
    }
    input K2Filter { streamId: string!, datetime_geq: Time!, datetime_lt: Time, datetime_leq: Time }
    enum K2Order { datetimeFiveMinutes_ASC }

    type ProduceGroup { sum: ProduceSum!, dimensions: ProduceDimensions! }
    type ProduceSum { bytes: uint64! }
    type ProduceDimensions { input: string!, datetimeFiveMinutes: Time! }
    type LagGroup { max(subscriptionId: string!): Lag }
    type Lag { records: uint64!, timeMs: uint64! }
""")


class _Request(Struct):
    query: str
    variables: dict[str, Any] | None = None
    operationName: str | None = None  # noqa: N815


def answer_query(call: Call, account: Account, switches: Switches, *, is_allowed: bool) -> Reply:
    """Runs a GraphQL query. As on Cloudflare's API, a failure has status 200 and a list of errors."""

    def accounts(_: GraphQLResolveInfo[Any], filter: dict[str, str]) -> list[_Datasets]:
        if not is_allowed or filter["accountTag"] != account.id:
            raise GraphQLError("not authorized for that account", extensions={"code": "authz"})
        return [_Datasets(account, switches)]

    request = call.parse(_Request)
    root = {"viewer": {"accounts": accounts}}
    result = graphql_sync(_SCHEMA, request.query, root, None, request.variables, request.operationName)
    reply = {"errors": None, **result.formatted}
    if result.errors:
        reply["data"] = None  # one refusal fails the whole query
    return Reply(200, json.encode(reply))


class _Datasets:
    """Resolves an account's fields. graphql-core finds each method by the field's name."""

    def __init__(self, account: Account, switches: Switches) -> None:
        self._account = account
        self._switches = switches
        self._count = 0  # of datasets in this request

    def k2ProduceAdaptiveGroups(  # noqa: N802
        self, info: GraphQLResolveInfo[Any], limit: int, filter: dict[str, str], **_: object
    ) -> Sequence[object]:
        stream, span_ms = self._selected(info, filter)
        if stream is None:
            return []
        asked = _selected_fields(info)  # the sums are grouped by the dimensions among these
        sums = Counter[tuple[tuple[str, str], ...]]()
        for (start_ms, source), size in sorted(stream.log.traffic(span_ms).items()):
            dimensions = {"datetimeFiveMinutes": rfc3339(start_ms).replace(".000", ""), "input": source}
            sums[tuple(pair for pair in dimensions.items() if pair[0] in asked)] += size
        return [{"sum": {"bytes": size}, "dimensions": dict(key)} for key, size in sums.items()][:limit]

    def k2SubscriptionLagAdaptiveGroups(  # noqa: N802
        self, info: GraphQLResolveInfo[Any], limit: int, filter: dict[str, str]
    ) -> Sequence[object]:
        stream, span_ms = self._selected(info, filter)
        if stream is None:
            return []

        def timestamp(position: int) -> int:
            return stream.records(position, position + 1)[0][0]

        def lag(_: GraphQLResolveInfo[Any], subscriptionId: str) -> dict[str, int] | None:  # noqa: N803
            if (subscription := stream.subscriptions.get(subscriptionId)) is None:
                return None
            unread = range(max(subscription.committed, stream.log.first), stream.log.end)
            if unread and timestamp(unread[0]) < span_ms.start:
                unread = unread[bisect_left(unread, span_ms.start, key=timestamp) :]
            age_ms = 0
            if unread:
                age_ms = max(self._account.now_ms() - timestamp(unread[0]), 0)
            return {"records": len(unread), "timeMs": age_ms}

        return [{"max": lag}][:limit]

    def _selected(self, info: GraphQLResolveInfo[Any], filter: dict[str, str]) -> tuple[Stream | None, range]:
        """Returns the stream and the span of time that a dataset asks for. Raises if it is over a limit."""
        self._count += 1
        if self._count > _MOST_DATASETS:
            raise GraphQLError(f"cannot request more than {_MOST_DATASETS} datasets")
        if len(_selected_fields(info)) > _MOST_FIELDS:
            raise GraphQLError(f"number of fields can't be more than {_MOST_FIELDS}")
        bounds = {
            name: round(datetime.fromisoformat(text).timestamp() * 1000)
            for name, text in filter.items()
            if name.startswith("datetime_")
        }
        now = self._account.now_ms()
        since = bounds["datetime_geq"]
        end = bounds.get("datetime_lt", bounds.get("datetime_leq", now))
        longest = self._switches.metrics_range_seconds
        if end - since > 1000 * longest:
            raise GraphQLError(f"cannot request a time range wider than {longest}s")
        until = end if "datetime_lt" in bounds else end + 1
        known_until = now + 1 - round(1000 * self._switches.metrics_delay_seconds)
        stream = None
        if filter["streamId"] in self._account.streams:
            stream = self._account.stream(filter["streamId"])
        return stream, range(since, min(until, known_until))


def _selected_fields(info: GraphQLResolveInfo[Any]) -> list[str]:
    """Returns the names of a dataset's leaf fields, once for each time that they are selected."""
    names: list[str] = []
    nodes: list[Any] = [*info.field_nodes]
    while nodes:
        node = nodes.pop()
        if node.kind == "fragment_spread":
            nodes.append(info.fragments[node.name.value])
        elif node.selection_set:
            nodes += node.selection_set.selections
        else:
            names.append(node.name.value)
    return names
