"""The control plane: streams, lag, tokens and the rate limit."""

import pytest

from tests.emulator.wire import Wire, reader_of, send

UNKNOWN = "f" * 32


def test_a_new_stream_has_k2s_defaults(k2, control):
    created = control("POST", body={"name": "Orders_1"}).result
    assert created == {
        "id": k2.streams["Orders_1"].id,
        "name": "Orders_1",
        "endpoint": f"{k2.url}/streams/{created['id']}",
        "retention_seconds": 604_800,
        "http": {"enabled": False},
        "worker_binding": {"enabled": True},
        "created_at": created["created_at"],
        "modified_at": created["created_at"],
    }
    assert control("GET", f"/{created['id']}").result == created


def with_origins(*origins):
    return {"http": {"enabled": True, "cors": {"origins": origins}}}


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "a" * 128},
        {"retention_seconds": 3600},
        {"retention_seconds": 2_592_000},
        {"http": {"enabled": True}, "worker_binding": {"enabled": False}},
        with_origins("*"),
        with_origins(),
        with_origins(*(f"http://a.example:{port}" for port in range(1, 6))),
    ],
)
def test_settings_at_the_limits_are_taken(control, settings):
    assert control("POST", body={"name": "a"} | settings).result["id"]


@pytest.mark.parametrize(
    "settings",
    [
        *({"name": name} for name in ("", "a" * 129, "a-b", "é", "a\n", 7)),
        *({"retention_seconds": seconds} for seconds in (3599, 2_592_001, "3600", None)),
        {"worker_binding": {"enabled": False}},
        {"http": {"authentication": True}},
        {"colour": "red"},
        with_origins("*", "https://a.example"),
        with_origins("https://a.example", "https://a.example"),
        with_origins("https://a.example/path"),
        with_origins("ftp://a.example"),
        with_origins(*(f"http://a.example:{port}" for port in range(1, 7))),
    ],
)
def test_settings_past_the_limits_are_refused(k2, control, settings):
    assert control("POST", body={"name": "a"} | settings).refusal == (400, 10204)
    assert not k2.streams


def test_names_are_unique_in_any_case(control, stream):
    assert control("POST", body={"name": "ORDERS"}).refusal == (422, 10201)


def test_an_account_holds_twenty_streams(control):
    for number in range(20):
        assert control("POST", body={"name": f"s{number}"}).result
    assert "at most 20 streams" in control("POST", body={"name": "more"}).json["errors"][0]["message"]


def test_listing_filters_and_pages(k2, control):
    for name in ("orders", "clicks", "old_ORDERS", "orders_dlq"):
        k2.add_stream(name)
    pages = [control("GET", f"?name=Order&per_page=2&page={page}") for page in (1, 2, 3)]
    names = [[stream["name"] for stream in page.result] for page in pages]
    assert names == [["orders", "old_ORDERS"], ["orders_dlq"], []]
    assert pages[1].json["result_info"] == {"count": 1, "page": 2, "per_page": 2, "total_count": 3}
    k2.switches.page_size = 3
    assert len(control("GET", "?per_page=100").result) == 3


@pytest.mark.parametrize("query", ["page=0", "per_page=0", "per_page=101", "page=x"])
def test_bad_paging_is_refused(control, query):
    assert control("GET", f"?{query}").refusal == (400, 10204)


def test_an_update_changes_only_what_it_names(k2, control, stream):
    before = control("GET", f"/{stream.id}").result
    k2.advance(5)
    after = control("PATCH", f"/{stream.id}", {"http": {"enabled": False}}).result
    assert after["modified_at"] > before["modified_at"]
    http = {"enabled": False, "authentication": True}
    assert after == before | {"http": http, "modified_at": after["modified_at"]}


def test_an_input_is_private_until_it_is_made_public_and_a_patch_merges(control):
    created = control("POST", body={"name": "a", "http": {"enabled": True}}).result
    stranger, records = Wire(created["endpoint"], None), {"records": [{"content": ""}]}
    assert stranger("POST", "/produce", records).refusal == (401, 10208)
    cors = {"origins": ["https://a.example"]}
    for change in ({"cors": cors}, {"authentication": False}, {"enabled": True, "cors": {}}):
        http = control("PATCH", f"/{created['id']}", {"http": change}).result["http"]
    assert http == {"enabled": True, "authentication": False, "cors": cors}
    assert stranger("POST", "/produce", records).status == 200


@pytest.mark.parametrize(
    "change", [{}, {"name": "new"}, {"http": {"enabled": False}, "worker_binding": {"enabled": False}}]
)
def test_a_refused_update_changes_nothing(control, stream, change):
    before = control("GET", f"/{stream.id}").result
    assert control("PATCH", f"/{stream.id}", change).refusal == (400, 10204)
    assert control("GET", f"/{stream.id}").result == before


def test_deleting_succeeds_even_for_an_unknown_stream(control, stream, data):
    assert [control("DELETE", f"/{stream.id}").result for _ in range(2)] == [{}, {}]
    assert control("GET", f"/{stream.id}").refusal == (404, 10200)
    assert control("GET", f"/{stream.id}/subscriptions").refusal == (404, 10200)
    assert data("GET", "/subscriptions").refusal == (404, 10200)


def lags(control, stream):
    return {found["name"]: found.get("lag") for found in control("GET", f"/{stream.id}/subscriptions").result}


def test_lag_runs_from_the_first_record_not_acked(k2, control, stream, reader):
    reader_of(k2, stream, "new", "latest")
    first, second = reader.batch("a", 3), reader.batch("b", 4)
    reader.settle("ack", second, "b")
    assert lags(control, stream) == {
        "reader": {"status": "available", "records": "10"},
        "new": {"status": "available", "records": "0"},
    }
    reader.settle("ack", first, "a")
    assert lags(control, stream)["reader"]["records"] == "3"


def test_lag_counts_expired_records_until_the_next_read(control, stream, reader):
    stream.expire(4)
    assert lags(control, stream)["reader"]["records"] == "10"
    reader.batch(most=1)
    assert lags(control, stream)["reader"]["records"] == "6"


@pytest.mark.parametrize(
    ("switch", "value", "lag"),
    [
        ("lag", "unsupported", {"status": "unsupported", "records": None}),
        ("lag", "unavailable", {"status": "unavailable", "records": None}),
        ("lag", "missing", None),
        ("lag_excess", 5, {"status": "available", "records": "15"}),
    ],
)
def test_lag_can_be_unknown_or_overstated(k2, control, stream, reader, switch, value, lag):
    setattr(k2.switches, switch, value)
    assert lags(control, stream) == {"reader": lag}


@pytest.mark.parametrize(
    ("permission", "statuses"),
    [("read", [200, 200, 403]), ("write", [200] * 3), ("consume", [403] * 3), ("produce", [403] * 3)],
)
def test_each_permission_allows_its_own_routes(k2, control, stream, permission, statuses):
    wire = control.using(k2.token_for(permission))
    answers = [wire("GET"), wire("GET", f"/{stream.id}/subscriptions"), wire("DELETE", f"/{stream.id}")]
    assert [answer.status for answer in answers] == statuses
    assert {answer.refusal for answer in answers if answer.status != 200} <= {(403, 10000)}
    assert ("orders" in k2.streams) == (permission != "write")


def test_bad_credentials(k2, control):
    assert control.using(None)("GET").refusal == (400, 9106)
    assert control("GET", headers={"Authorization": "Basic abc"}).refusal == (400, 6003)
    assert control.using("wrong")("GET").refusal == (401, 10000)
    assert send("GET", f"{k2.api_base_url}/accounts/{UNKNOWN}/k2/streams", k2.token).refusal == (403, 10000)
    k2.revoke(k2.token)
    assert control("GET").refusal == (401, 10000)


def test_an_account_token_fails_the_users_check(k2):
    api = Wire(k2.api_base_url, k2.token)
    assert api("GET", "/user/tokens/verify").refusal == (401, 1000)
    assert api("GET", f"/accounts/{k2.account_id}/tokens/verify").result["status"] == "active"


def test_accounts_may_be_listed_empty_or_refused(k2):
    api = Wire(k2.api_base_url, k2.token)
    assert [account["id"] for account in api("GET", "/accounts").result] == [k2.account_id]
    k2.switches.accounts = "empty"
    assert api("GET", "/accounts").result == []
    k2.switches.accounts = "refused"
    assert api("GET", "/accounts").refusal == (403, 9109)


def test_going_over_the_rate_limit_blocks_the_control_plane_for_five_minutes(k2, control, data):
    k2.switches.request_limit = 2
    assert [control("GET").status for _ in range(2)] == [200, 200]
    k2.advance(301)
    assert [control("GET").status for _ in range(2)] == [200, 200]
    blocked = control("GET")
    assert (blocked.refusal, blocked.headers["Retry-After"]) == ((429, 971), "300")
    assert data("GET", "/subscriptions").status == 200
    k2.advance(200)
    assert 0 < int(control.using(k2.token_for("read"))("GET").headers["Retry-After"]) <= 100
    k2.advance(100)
    assert control("GET").status == 200


def test_an_unknown_route_is_refused(control):
    assert control("PUT").refusal == control("GET", "/a/b/c").refusal == (404, 7003)
