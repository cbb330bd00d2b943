"""The control plane's routes, paging, errors and request budget."""

import json

import pytest

from k2tui import errors
from k2tui.api import RequestBudget
from k2tui.emulator import rate_limited
from k2tui.model import Cors, HttpInput
from tests.api.conftest import ID, refused, result


async def test_a_stream_is_created_read_changed_and_deleted(k2, account):
    (own,) = await account.accounts()
    made = await account.create_stream(own.id, "orders")
    assert (made.name, made.retention_seconds, made.http.enabled) == ("orders", 604_800, False)
    assert made.endpoint == k2.endpoint(k2.streams["orders"])
    assert await account.streams(own.id) == [await account.stream(own.id, made.id)] == [made]
    with pytest.raises(errors.NameTaken):
        await account.create_stream(own.id, "ORDERS")
    http = HttpInput(True, False, Cors(("https://shop.example",)))
    changed = await account.update_stream(
        own.id, made.id, http=http, worker_binding=False, retention_seconds=3600
    )
    assert (changed.http, changed.worker_binding.enabled, changed.retention_seconds) == (http, False, 3600)
    assert changed.is_public
    await account.delete_stream(own.id, made.id)
    with pytest.raises(errors.StreamNotFound):
        await account.stream(own.id, made.id)


async def test_http_is_sent_whole_and_its_authentication_is_never_guessed(k2, orders, account):
    with pytest.raises(errors.UsageError, match="asks for a token"):
        await account.update_stream(k2.account_id, orders.id, http=HttpInput(True))
    await account.update_stream(k2.account_id, orders.id, http=HttpInput(False))
    (call,) = k2.audit.calls_to("update_stream")
    assert json.loads(call.body) == {
        "http": {"enabled": False, "authentication": True, "cors": {"origins": ["*"]}}
    }


@pytest.mark.parametrize(
    ("status", "count"), [("available", 2), ("unavailable", None), ("unsupported", None), ("missing", None)]
)
async def test_subscriptions_come_with_their_lag(k2, orders, billing, account, status, count):
    k2.switches.lag = status
    orders.append([(1, b"", {})] * 2)
    (found,) = await account.subscriptions(k2.account_id, orders.id)
    assert (found.id, found.lag.count) == (billing, count)


@pytest.mark.parametrize(("count", "requests"), [(0, 1), (3, 1), (6, 2), (7, 3)])
async def test_pages_smaller_than_asked_for_lose_no_stream(k2, account, count, requests):
    k2.switches.page_size = 3
    ids = [k2.add_stream(f"s{n}").id for n in range(count)]
    assert sorted(stream.id for stream in await account.streams(k2.account_id)) == sorted(ids)
    assert k2.audit.control_requests == requests


async def test_paging_ends_at_a_page_with_nothing_new_and_lists_a_moved_row_once(k2, account):
    pages = [[{"id": "a"}, {"id": "b"}], [{"id": "b", "name": "renamed"}, {"id": "c"}], [{"id": "c"}]]
    k2.script("accounts", *map(result, pages))
    assert [found.id for found in await account.accounts()] == ["a", "b", "c"]
    assert [call.query["page"] for call in k2.audit.calls_to("accounts")] == ["1", "2", "3"]


async def test_a_denial_names_the_permission(k2, orders, sign_in):
    with pytest.raises(errors.AccessDenied, match="K2 Config Read"):
        await sign_in(k2.token_for("consume")).streams(k2.account_id)
    with pytest.raises(errors.AccessDenied, match="K2 Config Write"):
        await sign_in(k2.token_for("read")).delete_stream(k2.account_id, orders.id)
    with pytest.raises(errors.AccessDenied, match="Check the account id"):
        await sign_in().streams(ID)


@pytest.mark.parametrize(("code", "requests"), [(10000, 2), (9109, 1), (9106, 1), (6003, 1)])
async def test_only_a_first_10000_gets_a_second_chance(k2, account, code, requests):
    k2.script("list_streams", *[refused(400, code)] * 3)
    with pytest.raises(errors.AccessDenied) as caught:
        await account.streams(k2.account_id)
    assert (caught.value.retryable, k2.audit.control_requests) == (False, requests)


async def test_an_unknown_refusal_is_shown_in_the_servers_words(k2, account):
    k2.script("create_stream", refused(422, 12345, "Too many streams"))
    with pytest.raises(errors.K2Error, match=r"^K2 12345: Too many streams$"):
        await account.create_stream(k2.account_id, "orders")


@pytest.mark.parametrize("fault", ["lost", "html", refused(504, 1)], ids=str)
async def test_a_create_that_may_have_worked_is_not_repeated(k2, account, fault):
    k2.script("create_stream", 10211, fault)
    with pytest.raises(errors.Unreachable, match="may have been created"):
        await account.create_stream(k2.account_id, "orders")
    assert k2.audit.control_requests == 2


@pytest.mark.parametrize(("fault", "seconds"), [(rate_limited(120), 120), (971, 300)])
async def test_after_cloudflares_limit_nothing_is_sent_until_it_lifts(k2, sign_in, fault, seconds):
    now = 0
    account = sign_in(budget=RequestBudget(clock=lambda: now))
    k2.script("accounts", fault)
    with pytest.raises(errors.RateLimited, match=f"lifts in {seconds} s"):
        await account.accounts()
    now = seconds - 20
    with pytest.raises(errors.RateLimited, match="Try again in 20 s"):
        await account.accounts()
    assert k2.audit.control_requests == 1
    now = seconds
    assert await account.accounts()


async def test_retries_count_against_a_budget_of_under_60_in_five_minutes(k2, sign_in):
    now = 0
    account = sign_in(budget=RequestBudget(clock=lambda: now))
    k2.script("accounts", 10211, 10211)
    for _ in range(57):
        await account.accounts()
    with pytest.raises(errors.RateLimited, match="59 API requests"):
        await account.accounts()
    assert (k2.audit.control_requests, account.budget.remaining) == (59, 0)
    now = 300
    assert account.budget.remaining == 59


async def test_a_bad_id_is_refused_before_any_request(k2, account):
    for ids in [("../user", ID), (ID, ""), (ID, f"{ID}/subscriptions")]:
        with pytest.raises(errors.UsageError, match="32 hexadecimal digits"):
            await account.delete_stream(*ids)
    assert not k2.audit.requests
