"""`k2tui login`, `logout` and `profiles`."""

from contextlib import ExitStack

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


def test_on_a_terminal_a_slow_keyring_is_waited_for_until_it_answers_or_ctrl_c(k2, run, orders, tmp_path):
    no_deadline = "import k2tui.cli, k2tui.config.tokens as t; t.DEADLINE_SECONDS = 0; k2tui.cli.main()"
    with secret_service(tmp_path) as service:
        assert run("login", env=service.env).status == 0
        options = {
            "env": service.env | {"CLOUDFLARE_API_BASE_URL": k2.api_base_url},
            "program": ("-c", no_deadline),
        }
        with ExitStack() as stack:
            with service.frozen():
                patient, hasty = (
                    stack.enter_context(Terminal(["streams", "ls"], **options)) for _ in range(2)
                )
                patient.wait_for("Waiting for the keyring")
                hasty.wait_for("Ctrl+C cancels")
                hasty.press("ctrl+c")
                assert hasty.wait() == 130
            assert patient.wait() == 0
            assert "orders" in patient.text


def test_a_token_command_takes_the_place_of_the_keyring(k2, call, orders, home, tmp_path):
    (tmp_path / "vault").write_text(f"{k2.token}\r\nurl: example\n")
    assert call("login", "--token-command", "cat vault | cat", env=UNSET).status == 0
    assert not files_holding(k2.token, home)
    assert call("produce", "-s", "orders", stdin="stdin is left for k2tui", env=UNSET).status == 0
    assert [content for _, content, _ in orders.records()] == [b"stdin is left for k2tui"]
    (tmp_path / "vault").unlink()
    assert "printed no token" in call("streams", "ls", env=UNSET).err
    assert call("logout", env=UNSET).status == 0


@pytest.mark.parametrize(
    ("command", "cause"),
    [("echo {token}", "holds the token itself"), ("cat vault >&2; cat vault; exit 3", "exit status 3")],
)
def test_a_bad_token_command_is_not_saved_or_quoted(k2, call, orders, home, tmp_path, command, cause):
    (tmp_path / "vault").write_text(k2.token)
    assert cause in call("login", "--token-command", command.format(token=k2.token), env=UNSET).err
    assert not (home / "config/k2tui/profiles.toml").exists()
