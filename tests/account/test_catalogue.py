import json

import pytest

from k2tui.account.catalogue import Catalogue
from k2tui.account.streams import StreamChange
from k2tui.config import Settings
from k2tui.errors import AccessDenied, ConfigError, ReadOnly, StreamNotFound, SubscriptionNotFound, UsageError
from k2tui.model import Token
from tests.support.account import catalogue_for, grow


@pytest.fixture
def orders(k2):
    return k2.add_stream("orders")


def bind(folder, **bindings):
    k2 = [{"binding": name, "stream": stream.id} for name, stream in bindings.items()]
    (folder / "wrangler.json").write_text(json.dumps({"k2": k2}))


@pytest.mark.parametrize("spelling", ["orders", " ORDERS\r\n", "{id}", " {ID}\n", "SHOP"])
async def test_a_stream_is_found_by_name_id_or_binding(k2, orders, tmp_path, spelling):
    k2.add_stream("orders_dlq")
    bind(tmp_path, SHOP=orders)
    async with catalogue_for(k2, folder=tmp_path) as catalogue:
        target = await catalogue.resolve(spelling.format(id=orders.id, ID=orders.id.upper()))
    assert (target.id, target.name, target.endpoint) == (orders.id, "orders", k2.endpoint(orders))


async def test_a_name_and_a_binding_that_disagree_are_refused_with_both(k2, orders, tmp_path):
    staging = k2.add_stream("staging")
    bind(tmp_path, ORDERS=staging)
    async with catalogue_for(k2, folder=tmp_path) as catalogue:
        with pytest.raises(UsageError, match=f"{orders.id}.*staging.*{staging.id}"):
            await catalogue.resolve("ORDERS")


async def test_an_unknown_name_lists_the_near_ones_and_never_the_token(k2, orders):
    k2.add_stream("clicks")
    async with catalogue_for(k2) as catalogue:
        with pytest.raises(StreamNotFound, match=r"Did you mean orders\?"):
            await catalogue.resolve("ordres")
        with pytest.raises(StreamNotFound, match=r"named \*\*\*\."):
            await catalogue.resolve(k2.token)


async def test_a_host_in_place_of_a_stream_sends_nothing(k2):
    async with catalogue_for(k2) as catalogue:
        with pytest.raises(UsageError):
            await catalogue.resolve("x.example/#")
    assert not k2.audit.requests


async def test_an_id_needs_no_account_and_no_request():
    async with Catalogue(Settings(token=Token("t"))) as catalogue:
        target = await catalogue.resolve("A" * 32)
        assert catalogue.budget.remaining == catalogue.budget.limit
    assert target.endpoint == f"https://{'a' * 32}.k2.cloudflarestorage.com"


async def test_a_local_endpoint_keeps_its_token_from_cloudflare(k2, orders):
    orders.subscribe("billing")
    async with Catalogue(
        Settings(Token(k2.token), k2.account_id, orders.id, k2.endpoint(orders))
    ) as catalogue:
        listing = await catalogue.listing(await catalogue.describe(await catalogue.resolve()))
        assert catalogue.budget.remaining == catalogue.budget.limit
    assert [each.name for each in listing.subscriptions] == ["billing"]
    assert "CLOUDFLARE_API_BASE_URL" in listing.lag_problem.advice


async def test_the_given_endpoint_is_for_the_chosen_stream_alone(k2, orders):
    other = k2.add_stream("other")
    async with catalogue_for(k2, stream="orders", endpoint=f"{k2.url}/proxy") as catalogue:
        assert (await catalogue.resolve()).endpoint == f"{k2.url}/proxy"
        assert (await catalogue.resolve("other")).endpoint == k2.endpoint(other)


async def test_the_account_is_found_or_asked_for(k2, orders):
    async with catalogue_for(k2, env={"CLOUDFLARE_ACCOUNT_ID": ""}) as catalogue:
        k2.switches.accounts = "refused"
        with pytest.raises(ConfigError, match="CLOUDFLARE_ACCOUNT_ID"):
            await catalogue.streams()
        k2.switches.accounts = "listed"
        assert [stream.name for stream in await catalogue.streams()] == ["orders"]


async def test_consume_alone_lists_subscriptions_without_lag(k2, orders, tmp_path):
    orders.subscribe("billing")
    grow(orders, 5)
    bind(tmp_path, SHOP=orders)
    async with catalogue_for(k2, "consume", folder=tmp_path, endpoint=k2.endpoint(orders)) as catalogue:
        listing = await catalogue.listing(await catalogue.resolve("SHOP"))
        with pytest.raises(AccessDenied, match=r"(?s)K2 Config Read.*stream's id"):
            await catalogue.resolve("orders")
    assert [(each.name, each.lag.count) for each in listing.subscriptions] == [("billing", None)]
    assert listing.lag_problem.permission == "K2 Config Read"


async def test_config_read_alone_sees_lag_and_is_told_what_the_rest_needs(k2, orders):
    orders.subscribe("Billing")
    grow(orders, 5)
    async with catalogue_for(k2, "read") as catalogue:
        target = await catalogue.resolve("orders")
        billing = await catalogue.subscription(target, " billing\n")
        assert billing.lag.count == 5
        with pytest.raises(SubscriptionNotFound, match="Did you mean Billing"):
            await catalogue.subscription(target, "biling")
        with pytest.raises(AccessDenied, match="K2 Consume"):
            await catalogue.delete_subscription(target, billing.id)
        with pytest.raises(AccessDenied, match="K2 Config Write"):
            await catalogue.delete_stream(target)


async def test_read_only_refuses_every_change_before_any_request(k2, orders):
    async with catalogue_for(k2, read_only=True) as catalogue:
        target = await catalogue.resolve("orders")
        k2.audit.requests.clear()
        for change in (
            catalogue.create_stream("new", StreamChange()),
            catalogue.update_stream(target, StreamChange(retention_seconds=3600)),
            catalogue.delete_stream(target),
            catalogue.create_subscription(target, "new", "latest"),
            catalogue.delete_subscription(target, "0" * 32),
        ):
            with pytest.raises(ReadOnly, match="--read-only"):
                await change
    assert not k2.audit.requests


async def test_a_change_starts_from_the_stream_as_it_is_now(k2, orders):
    async with catalogue_for(k2) as catalogue:
        target = await catalogue.resolve("orders")
        orders.settings["http"] = {"enabled": True, "authentication": False}  # a colleague's change
        stream = await catalogue.update_stream(target, StreamChange(origins=("https://a.example",)))
    assert stream.is_public
    assert stream.http.cors.origins == ("https://a.example",)


async def test_several_streams_are_found_once_each_in_order_with_one_request(k2, orders):
    clicks, emails = k2.add_stream("clicks"), k2.add_stream("emails")
    async with catalogue_for(k2) as catalogue:
        targets = await catalogue.resolve_many(["orders", emails.id, "ORDERS", clicks.id])
        assert catalogue.budget.limit - catalogue.budget.remaining == 1
        assert [target.name for target in targets] == ["orders", "emails", "clicks"]
        assert [target.name for target in await catalogue.all_targets()] == ["clicks", "emails", "orders"]
