import json
import threading

import pytest
from textual.events import Paste

from k2tui.config import Flags, Paths, Profile, Profiles, load_settings
from k2tui.emulator import LocalK2, Reply
from k2tui.model import Token
from k2tui.tui.screens.connect import DEMO, ConnectDialog, ProfilesDialog
from tests.support.account import settings_for
from tests.support.keyrings import MemoryKeyring, using
from tests.tui.harness import press, screen_text, show, until, until_gone
from tests.tui.running import context, running

NO_LOGIN = {"CLOUDFLARE_API_TOKEN": "", "CLOUDFLARE_ACCOUNT_ID": ""}


@pytest.fixture
def vault():
    with using(MemoryKeyring()) as backend:
        yield backend


@pytest.fixture
def orders(k2):
    return k2.add_stream("orders")


@pytest.fixture
def first_run(k2):
    return lambda **flags: show(ConnectDialog(settings_for(k2, env=NO_LOGIN, **flags), Paths.default()))


@pytest.fixture
def profiles(k2, vault):
    saved = Profiles(Paths.default())
    saved.save("prod", Profile(k2.account_id, api_base_url=k2.api_base_url, read_only=True), Token(k2.token))
    saved.save("dev", Profile("d" * 32, api_base_url=k2.api_base_url), Token("dev-token"))
    return lambda: show(ProfilesDialog(settings_for(k2, env=NO_LOGIN), Paths.default()))


async def paste(pilot, **fields):
    for field, text in fields.items():
        box = pilot.app.screen.query_one(f"#{field}")
        box.focus().clear()
        box.post_message(Paste(text))
        await pilot.pause()
    await press(pilot, "enter")


async def result(pilot):
    return (await until(pilot, lambda: pilot.app.results))[0]


def files_with(text, home):
    return [path for path in home.rglob("*") if path.is_file() and text in path.read_text()]


async def test_a_pasted_token_is_checked_finds_its_account_and_goes_to_the_keyring(
    k2, orders, vault, first_run, home
):
    async with first_run() as pilot:
        await until(
            pilot,
            lambda: all(
                f"K2 {name} " in screen_text(pilot.app) for name in ("Config Read", "Consume", "Produce")
            ),
        )
        await paste(pilot, token="planted-wrong-token")
        await until(pilot, "K2 refused the token")
        assert "planted" not in screen_text(pilot.app)
        assert not vault.secrets
        await paste(pilot, token=f"\r\n  {k2.token} \r\n")
        settings = await result(pilot)
    assert (settings.token.reveal(), settings.account_id, settings.profile) == (
        k2.token,
        k2.account_id,
        "default",
    )
    assert settings_for(k2, env=NO_LOGIN).token.reveal() == k2.token
    assert not files_with(k2.token, home)


async def test_an_account_that_cannot_be_found_is_asked_for(k2, orders, vault, first_run):
    k2.switches.accounts = "refused"
    async with first_run() as pilot:
        await paste(pilot, token=k2.token_for("read"))
        await until(pilot, "give the account id")
        await paste(pilot, account=f" {k2.account_id.upper()}\n")
        assert (await result(pilot)).account_id == k2.account_id
        await until(pilot, "lacks K2 Consume")


async def test_one_of_several_accounts_is_chosen_by_name(k2, orders, vault, first_run):
    accounts = [{"id": "f" * 32, "name": "[/x] Other"}, {"id": k2.account_id, "name": "Shop"}]
    k2.script("accounts", *[Reply(200, json.dumps({"success": True, "result": accounts}).encode())] * 4)
    async with first_run() as pilot:
        await paste(pilot, token=k2.token)
        await until(pilot, "several accounts")
        await press(pilot, "enter")
        await until(pilot, "[/x] Other")
        await press(pilot, "end", "enter")
        assert (await result(pilot)).account_id == k2.account_id


async def test_consume_alone_connects_with_a_streams_id(k2, orders, vault, first_run):
    k2.switches.accounts = "refused"
    async with first_run(endpoint=k2.endpoint(orders)) as pilot:
        await paste(pilot, token=k2.token_for("consume"), stream=orders.id)
        settings = await result(pilot)
    assert (settings.stream, settings.account_id) == (orders.id, None)


async def test_a_token_pasted_as_the_stream_too_is_not_saved(k2, orders, vault, first_run, home):
    token = k2.token_for("consume")
    async with first_run() as pilot:
        await paste(pilot, token=token, stream=token)
        await until(pilot, "also given as the stream")
    assert not files_with(token, home)


async def test_with_no_keyring_the_token_is_for_this_run_only(k2, orders, first_run):
    async with first_run() as pilot:
        await until(pilot, "this run only")
        await paste(pilot, token=k2.token)
        settings = await result(pilot)
    assert (settings.token.reveal(), settings.profile) == (k2.token, None)
    assert not Paths.default().profiles.exists()


async def test_a_keyring_that_never_answers_is_waited_for_until_escape(k2, orders, first_run):
    thawed = threading.Event()

    class Frozen(MemoryKeyring):
        def set_password(self, *_):
            thawed.wait()

    with using(Frozen()):
        async with first_run() as pilot:
            await paste(pilot, token=k2.token)
            await until(pilot, "Waiting for the keyring")
            await press(pilot, "escape")
            await until(pilot, "this run only")
            await press(pilot, "enter")
            assert (await result(pilot)).profile is None
    thawed.set()
    assert not Paths.default().profiles.exists()


async def test_the_demo_needs_no_token(k2, first_run):
    async with first_run() as pilot:
        await until(pilot, "this run only")
        await until_gone(pilot, "As profile")  # which moves the buttons
        await pilot.click("#demo")
        assert await result(pilot) == DEMO
    assert not k2.audit.requests


async def test_switching_gives_the_other_profiles_login_and_mode(profiles):
    async with profiles() as pilot:
        await until(pilot, "▶prod")
        await press(pilot, "j", "enter")
        settings = await result(pilot)
    assert (settings.token.reveal(), settings.account_id, settings.read_only) == (
        "dev-token",
        "d" * 32,
        False,
    )


async def test_a_profile_that_has_lost_its_token_asks_for_one(profiles, vault):
    vault.secrets.clear()
    async with profiles() as pilot:
        await press(pilot, "enter")
        await until(pilot, "The keyring has no token for the profile prod")


async def test_adding_inherits_nothing_and_replaces_no_profile_unasked(k2, orders, profiles, vault):
    async with profiles() as pilot:
        await press(pilot, "a")
        await until(pilot, "Connect to K2")
        await paste(pilot, token=k2.token, profile="dev")
        await until(pilot, "Replace dev")
        await press(pilot, "enter")
        await until(
            pilot, lambda: "Replace" not in screen_text(pilot.app) and "working" not in screen_text(pilot.app)
        )
        await paste(pilot, profile="staging")
        settings = await result(pilot)
    assert (settings.profile, settings.read_only) == ("staging", False)
    assert Profiles(Paths.default()).token("dev").reveal() == "dev-token"


async def test_a_profile_is_made_the_default_and_another_forgotten(profiles, vault):
    async with profiles() as pilot:
        await press(pilot, "j", "u", "k", "D")
        await until(pilot, "Forget prod")
        await press(pilot, "ctrl+s")
        await until(pilot, "▸dev")
    saved = Profiles(Paths.default())
    assert (saved.default, list(saved.saved), list(vault.secrets.values())) == ("dev", ["dev"], ["dev-token"])


async def test_the_app_switches_account_gives_back_its_subscription_and_keeps_its_budget(k2, orders, vault):
    with LocalK2(seed=1) as other:
        other.add_stream("clicks")
        saved = Profiles(Paths.default())
        saved.save("prod", Profile(k2.account_id, "orders", api_base_url=k2.api_base_url), Token(k2.token))
        saved.save("dev", Profile(other.account_id, api_base_url=other.api_base_url), Token(other.token))
        async with running(load_settings(Flags(), {}, Paths.default())) as pilot:
            await until(pilot, orders.names)
            budget = context(pilot).workspace.catalogue.budget
            orders.append([(k2.now_ms(), b"evidence", {})])
            await until(pilot, "evidence")
            await press(pilot, "space", "P")
            await until(pilot, "▶prod")
            await press(pilot, "j", "enter")
            await until(pilot, "Not saved: 1 mark")
            await press(pilot, "d")
            await until(pilot, "▸clicks")
            await until(pilot, lambda: not orders.names())
            await until_gone(pilot, "orders")
            assert context(pilot).workspace.catalogue.budget is budget
