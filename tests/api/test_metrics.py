"""Metrics, from the client to the local K2's GraphQL schema and from servers that differ."""

import json

import pytest

from k2tui import errors
from k2tui.api import BUCKET_MS, Backlog
from k2tui.emulator import LocalK2, Reply
from tests.emulator.wire import send

NOW = 6_000_000 * BUCKET_MS
MINUTE, DAY = 60_000, 86_400_000


@pytest.fixture
def k2():
    with LocalK2(clock=lambda: NOW) as server:
        yield server


async def test_the_traffic_of_all_streams_is_one_request(k2, account, orders):
    orders.append([(NOW - 61 * MINUTE, b"too old", {}), (NOW - 9 * MINUTE, b"abc", {}), (NOW - 1, b"a", {})])
    orders.append([(NOW - 6 * MINUTE, b"de", {})], "binding")
    full, quiet = k2.add_stream("full"), k2.add_stream("quiet")
    full.fill(7 * 86_400, [(0, bytes(10), {})], NOW - 7 * DAY, NOW)
    assert await account.traffic(k2.account_id, [orders.id, full.id, quiet.id], NOW - 60 * MINUTE, NOW) == {
        orders.id: {NOW - 10 * MINUTE: 5, NOW - 5 * MINUTE: 1},
        full.id: dict.fromkeys(range(NOW - 60 * MINUTE, NOW, BUCKET_MS), 3000),
        quiet.id: {},
    }
    assert account.budget.limit - account.budget.remaining == k2.audit.control_requests == 1


async def test_a_backlog_has_the_age_of_its_oldest_record(k2, account, orders):
    orders.append([(NOW - days * DAY, b"", {}) for days in (9, 6, 2, 1)])
    ids = [orders.subscribe(f"at-{position}", position=position).id for position in (0, 2, 4)]
    k2.add_stream("unread")
    streams = await account.streams(k2.account_id)
    found = await account.backlogs(k2.account_id, dict(zip(streams, [[*ids, "f" * 32], []], strict=True)))
    assert found == dict(zip(ids, [Backlog(3, 6 * DAY), Backlog(2, 2 * DAY), Backlog(0, 0)], strict=True))


async def test_a_range_that_is_refused_costs_only_that_stream(k2, account):
    k2.switches.metrics_range_seconds = 86_400
    seeded = [k2.add_stream(f"kept_{hours}", retention_seconds=3600 * hours) for hours in (1, 48)]
    short, long = await account.streams(k2.account_id)
    ids = [stream.subscribe("billing").id for stream in seeded]
    refusals = {}
    found = await account.backlogs(k2.account_id, {short: ids[:1], long: ids[1:]}, refusals.__setitem__)
    assert (list(found), list(refusals)) == (ids[:1], [long.id])
    with pytest.raises(errors.K2Error, match="wider than 86400s"):
        await account.backlogs(k2.account_id, {long: ids[1:]})


async def test_a_query_with_too_many_fields_is_split(k2, account, orders, monkeypatch):
    monkeypatch.setattr("k2tui.emulator.metrics._MOST_FIELDS", 8)
    ids = [orders.subscribe(f"reader-{number}").id for number in range(10)]
    [stream] = await account.streams(k2.account_id)
    assert sorted(await account.backlogs(k2.account_id, {stream: ids})) == sorted(ids)


async def test_a_costly_query_holds_back_only_metrics(k2, account, orders):
    k2.script("metrics", Reply(429, b'{"data":null,"errors":[{"message":"query is too expensive"}]}'))
    for words in ("too expensive", "asked k2tui to wait"):
        with pytest.raises(errors.RateLimited, match=words):
            await account.traffic(k2.account_id, [orders.id], 0, 1)
    assert len(await account.streams(k2.account_id)) == 1
    assert k2.audit.control_requests == 2


@pytest.mark.parametrize(
    ("datasets", "subscriptions", "since", "refusal"),
    [
        (50, 15, "01T00:00:01", None),
        (51, 1, "01T00:00:01", "more than 50 datasets"),
        (1, 16, "01T00:00:01", "more than 30"),
        (1, 1, "01T00:00:00", "wider than 2592000s"),
    ],
)
def test_the_local_k2_enforces_cloudflares_limits(k2, orders, datasets, subscriptions, since, refusal):
    maxima = " ".join(f's{n}: max(subscriptionId: "{n}") {{ records timeMs }}' for n in range(subscriptions))
    span = f'datetime_geq: "2027-01-{since}Z", datetime_lt: "2027-01-31T00:00:01Z"'
    field = f'k2SubscriptionLagAdaptiveGroups(limit: 1, filter: {{streamId: "{orders.id}", {span}}})'
    fields = " ".join(f"d{n}: {field} {{ {maxima} }}" for n in range(datasets))
    query = f'{{ viewer {{ accounts(filter: {{accountTag: "{k2.account_id}"}}) {{ {fields} }} }} }}'
    reply = send("POST", f"{k2.api_base_url}/graphql", k2.token, {"query": query}).json
    if refusal:
        assert reply["data"] is None
        assert refusal in reply["errors"][0]["message"]
    else:
        assert len(reply["data"]["viewer"]["accounts"][0]) == 50


async def test_a_token_without_analytics_is_told_which_permission_it_lacks(k2, sign_in, orders):
    with pytest.raises(errors.AccessDenied, match="Account Analytics Read") as caught:
        await sign_in(k2.token_for("read")).traffic(k2.account_id, [orders.id], 0, 1)
    assert caught.value.permission == "Account Analytics Read"


async def test_counts_may_be_text_and_a_reply_without_metrics_is_no_zero(k2, account, orders):
    group = {"sum": {"bytes": "12"}, "dimensions": {"datetimeFiveMinutes": "1970-01-01T00:05:00Z"}}
    body = {"data": {"viewer": {"accounts": [{"d0": [group]}]}}, "errors": None}
    k2.script("metrics", Reply(200, json.dumps(body).encode()), Reply(200, b'{"data":null}'))
    assert await account.traffic(k2.account_id, [orders.id], 0, 1) == {orders.id: {BUCKET_MS: 12}}
    with pytest.raises(errors.BadReply):
        await account.traffic(k2.account_id, [orders.id], 0, 1)
    k2.switches.metrics = False
    with pytest.raises(errors.K2Error, match="7003"):
        await account.traffic(k2.account_id, [orders.id], 0, 1)


def test_the_local_k2_takes_variables_and_groups_by_what_is_selected(k2, orders):
    orders.append([(NOW - 1, b"abc", {})])
    orders.append([(NOW - 10 * MINUTE, b"de", {}), (NOW - 1, b"de", {})], "binding")
    query = """query ($account: string!, $stream: string!, $since: Time!) {
        viewer { accounts(filter: {accountTag: $account}) {
            k2ProduceAdaptiveGroups(limit: 9, filter: {streamId: $stream, datetime_geq: $since}) { ...Inputs }
        } }
    } fragment Inputs on ProduceGroup { sum { bytes } dimensions { input } }"""
    variables = {"account": k2.account_id, "stream": orders.id, "since": "2027-01-15T00:00:00Z"}
    url = f"{k2.api_base_url}/graphql"
    [answer] = send("POST", url, k2.token, {"query": query, "variables": variables}).json["data"]["viewer"][
        "accounts"
    ]
    sums = {
        group["dimensions"]["input"]: group["sum"]["bytes"] for group in answer["k2ProduceAdaptiveGroups"]
    }
    assert sums == {"http": 3, "binding": 4}
    refused = send("POST", url, k2.token, {"query": "{ nothing }"})
    assert (refused.status, refused.json["data"]) == (200, None)
    assert "nothing" in refused.json["errors"][0]["message"]
