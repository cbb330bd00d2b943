"""`k2tui login`, `logout` and `profiles`."""

import pytest

from tests.support.keyrings import MemoryKeyring, secret_service, using
from tests.support.terminal import Terminal

UNSET = {"CLOUDFLARE_API_TOKEN": None, "CLOUDFLARE_ACCOUNT_ID": None}


@pytest.fixture
def keyring():
    with using(MemoryKeyring()) as backend:
        yield backend


def files_holding(token, home):
    return [file for file in home.rglob("*") if file.is_file() and token.encode() in file.read_bytes()]


def test_a_saved_profile_is_used_until_logout(k2, call, keyring, orders, home):
    assert call("login", "--token-stdin", stdin=f"\ufeff{k2.token}\r\n", env=UNSET).status == 0
    assert not files_holding(k2.token, home)
    assert call("streams", "ls", "--json", env=UNSET).objects[0]["name"] == "orders"
    assert call("logout", env=UNSET).status == 0
    assert not keyring.secrets
    assert "k2tui login" in call("streams", "ls", env=UNSET).err


def test_profiles_lists_them_and_sets_the_default(k2, call, keyring, orders):
    call("login", "--profile", "staging")
    saved = call("login", "--profile", "prod", "--read-only", env=k2.env(k2.token_for("read")))
    assert "lacks K2 Consume" in saved.err
    assert "k2tui profiles --use prod" in saved.err
    listed = call("profiles", "--use", "prod", "--json").objects
    assert [(each["name"], each["default"], each["read_only"]) for each in listed] == [
        ("staging", False, False),
        ("prod", True, True),
    ]
    assert call("profiles").out.splitlines()[2].split()[:3] == ["prod", "yes", k2.account_id]


def test_a_refused_token_is_not_saved(call, keyring):
    result = call("login", "--token-stdin", stdin="not-a-known-token", env=UNSET)
    assert (result.status, keyring.secrets) == (1, {})
    assert "not-a-known-token" not in result.err


def test_with_no_keyring_it_exits_1_and_writes_nothing(k2, run, home):
    result = run("login", "--token-stdin", stdin=k2.token, env=UNSET)
    assert result.status == 1
    assert "CLOUDFLARE_API_TOKEN" in result.err
    assert not (home / "config/k2tui/profiles.toml").exists()


def test_on_a_terminal_the_token_is_not_echoed_and_goes_to_a_real_keyring(k2, run, orders, home, tmp_path):
    k2.switches.accounts = "refused"
    with secret_service(tmp_path) as service:
        env = service.env | {"CLOUDFLARE_API_BASE_URL": k2.api_base_url}
        with Terminal(["login"], env=env) as terminal:
            terminal.wait_for("API token:")
            terminal.press(k2.token, "enter")
            terminal.wait_for("Account id")
            terminal.press(k2.account_id, "enter")
            assert terminal.wait() == 0
            assert k2.token.encode() not in terminal.output
            assert terminal.is_restored
        assert run("streams", "ls", "--json", env=UNSET | service.env).objects[0]["name"] == "orders"
    assert not files_holding(k2.token, home)
