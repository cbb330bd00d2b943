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
    return Reply(200, json.encode({"errors": None, **result.formatted}))


class _Datasets:
    """Resolves an account's fields. graphql-core finds each method by the field's name."""

    def __init__(self, account: Account, switches: Switches) -> None:
        self._account = account
        self._switches = switches

    def k2ProduceAdaptiveGroups(  # noqa: N802
        self, info: GraphQLResolveInfo[Any], limit: int, filter: dict[str, str], **_: object
    ) -> Sequence[object]:
        stream, span_ms = self._selected(filter)
        asked = _selected_dimensions(info)
        sums = Counter[tuple[tuple[str, str], ...]]()
        for (start_ms, source), size in sorted(stream.log.traffic(span_ms).items() if stream else ()):
            dimensions = {"datetimeFiveMinutes": rfc3339(start_ms).replace(".000", ""), "input": source}
            sums[tuple(pair for pair in dimensions.items() if pair[0] in asked)] += size
        return [{"sum": {"bytes": size}, "dimensions": dict(key)} for key, size in sums.items()][:limit]

    def k2SubscriptionLagAdaptiveGroups(  # noqa: N802
        self, _: GraphQLResolveInfo[Any], limit: int, filter: dict[str, str]
    ) -> Sequence[object]:
        stream, span_ms = self._selected(filter)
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
            age_ms = max(self._account.now_ms() - timestamp(unread[0]), 0) if unread else 0
            return {"records": len(unread), "timeMs": age_ms}

        return [{"max": lag}][:limit]

    def _selected(self, filter: dict[str, str]) -> tuple[Stream | None, range]:
        """Returns the stream and the span of time that a filter asks for."""
        bounds = {
            name: round(datetime.fromisoformat(text).timestamp() * 1000)
            for name, text in filter.items()
            if name.startswith("datetime_")
        }
        now, longest = self._account.now_ms(), self._switches.metrics_range_seconds
        since, until = bounds["datetime_geq"], bounds.get("datetime_lt", bounds.get("datetime_leq", now) + 1)
        if until - since > 1000 * longest:
            raise GraphQLError(f"cannot request a time range wider than {longest}s")
        known_until = now + 1 - round(1000 * self._switches.metrics_delay_seconds)
        stream = (
            self._account.stream(filter["streamId"]) if filter["streamId"] in self._account.streams else None
        )
        return stream, range(since, min(until, known_until))


def _selected_dimensions(info: GraphQLResolveInfo[Any]) -> set[str]:
    """Returns the dimensions that the query selects, since those are what its sums are grouped by."""
    names: set[str] = set()
    nodes: list[Any] = [*info.field_nodes]
    while nodes:
        node = nodes.pop()
        if node.kind == "fragment_spread":
            nodes.append(info.fragments[node.name.value])
        elif node.selection_set:
            nodes += node.selection_set.selections
        else:
            names.add(node.name.value)
    return names
