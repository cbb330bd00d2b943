import pytest

from k2tui.account.access import check_access
from k2tui.errors import AccessDenied, ConfigError
from k2tui.model import Permission
from tests.support.account import catalogue_for

NAMES = dict(zip(Permission, ("read", "write", "consume", "produce"), strict=False))  # metrics are apart


@pytest.fixture
def orders(k2):
    return k2.add_stream("orders")


async def check(k2, *permissions, writes=False, **options):
    async with catalogue_for(k2, *permissions, **options) as catalogue:
        return await check_access(catalogue, writes=writes)


@pytest.mark.parametrize(
    "held", [["read"], ["consume"], ["read", "write"], ["read", "produce"], list(NAMES.values())]
)
async def test_it_finds_exactly_the_tokens_permissions_and_changes_nothing(k2, orders, held):
    before = dict(orders.settings)
    access = await check(k2, *held, writes=True, stream=orders.id, endpoint=k2.endpoint(orders))
    assert [name for permission, name in NAMES.items() if access.allows(permission)] == held
    assert len(access.lacks()) == len(NAMES) - len(held)
    access.require_usable()
    assert (orders.records(), orders.names(), orders.settings) == ([], [], before)


async def test_read_only_tries_no_write(k2, orders):
    await check(k2, writes=True, read_only=True)
    assert set(k2.audit.requests) == {"list_streams", "list_subscriptions"}


async def test_one_passing_10000_does_not_condemn_a_token(k2, orders):
    k2.script("list_streams", 10000)
    assert (await check(k2)).allows(Permission.CONFIG_READ)


async def test_a_wrong_token_is_refused(k2, orders):
    wrong = {"CLOUDFLARE_API_TOKEN": "wrong"}
    with pytest.raises(ConfigError, match="refused the token"):
        (await check(k2, env=wrong)).require_usable()
    with pytest.raises(AccessDenied, match="10209"):
        (await check(k2, env=wrong, endpoint=k2.endpoint(orders))).require_usable()


async def test_a_wrong_account_is_told_from_a_wrong_token(k2):
    with pytest.raises(ConfigError, match=f"(?s)not for that account.*{k2.account_id}"):
        (await check(k2, account="f" * 32)).require_usable()
