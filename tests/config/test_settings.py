import pytest

from k2tui.config import Flags, Profile, Profiles, Settings, load_settings, save_login, switch_profile
from k2tui.errors import ConfigError, KeyringUnavailable, UsageError
from k2tui.model import Token

A, B, C = "a" * 32, "b" * 32, "c" * 32
LOCAL = "http://127.0.0.1:1/client/v4"


@pytest.fixture
def load(paths, tmp_path):
    return lambda environ=(), **flags: load_settings(Flags(**flags), dict(environ), paths, tmp_path)


@pytest.fixture
def prod(paths, vault):
    Profiles(paths).save("prod", Profile(account_id=A, stream="orders"), Token("prod-token"))


def test_flags_beat_variables_which_beat_the_profile(load, prod):
    environ = {"CLOUDFLARE_ACCOUNT_ID": B, "K2_STREAM_ID": "clicks", "CLOUDFLARE_API_TOKEN": "env-token"}
    tiers = [load(), load(environ), load(environ, account=C, stream="dlq", token=Token("flag-token"))]

    assert [(s.account_id, s.stream, s.token.reveal()) for s in tiers] == [
        (A, "orders", "prod-token"),
        (B, "clicks", "env-token"),
        (C, "dlq", "flag-token"),
    ]
    assert [(s.sources["stream"], s.sources["token"]) for s in tiers] == [
        ("profile prod", "keyring, profile prod"),
        ("K2_STREAM_ID", "CLOUDFLARE_API_TOKEN"),
        ("--stream", "--token"),
    ]
    assert "-token'" not in repr(tiers).replace("'--token'", "")


def test_pasted_values_work_and_empty_variables_are_unset(load):
    settings = load(
        {"CLOUDFLARE_API_TOKEN": " tok\r\n", "CLOUDFLARE_ACCOUNT_ID": f" {A.upper()}\n", "K2TUI_PROFILE": ""},
        stream=" orders\n",
    )
    assert (settings.token.reveal(), settings.account_id, settings.stream) == ("tok", A, "orders")


def test_an_empty_flag_never_falls_back_to_the_profiles_stream(load, prod):
    with pytest.raises(UsageError, match="--stream is empty"):
        load(stream="")


def test_a_token_in_the_wrong_place_is_not_quoted(load):
    for flag in ("account", "profile"):
        with pytest.raises(UsageError) as refused:
            load(**{flag: "x" * 40})
        assert "xxxx" not in str(refused.value)


def test_an_unknown_profile_lists_the_others_but_may_be_logged_in_to(load, paths, prod):
    with pytest.raises(ConfigError, match="The profiles are prod"):
        load(profile="staging")
    settings = load_settings(Flags(profile="staging"), {}, paths, saved_token=False)
    assert (settings.profile, settings.account_id, settings.token) == ("staging", None, None)


def test_a_saved_token_is_not_sent_to_another_api(load, prod):
    settings = load({"CLOUDFLARE_API_BASE_URL": LOCAL})
    assert settings.token is None
    with pytest.raises(ConfigError, match="is for Cloudflare, so it is not sent to http://127"):
        settings.require_token()


def test_nor_after_the_profile_is_edited(load, paths, prod):
    paths.profiles.write_text(paths.profiles.read_text() + f'api_base_url = "{LOCAL}"\n')
    assert (load().api_base_url, load().token) == (LOCAL, None)


def test_cloudflares_own_url_is_the_same_api(load, prod):
    settings = load({"CLOUDFLARE_API_BASE_URL": "https://api.cloudflare.com/client/v4/"})
    assert (settings.api_base_url, settings.token.reveal()) == (None, "prod-token")


def test_a_profiles_endpoint_serves_only_its_own_stream(load, paths, vault):
    Profiles(paths).save("dev", Profile(stream=A, endpoint="http://127.0.0.1:1/a"), Token("t"))
    assert load().endpoint == "http://127.0.0.1:1/a"
    assert load(stream=B).endpoint is None


def test_without_a_keyring_variables_still_work_and_otherwise_the_cause_is_kept(load, paths):
    paths.profiles.write_text('[profiles.default]\nread_only = true\ncapture_limit = "2GB"')
    settings = load({"CLOUDFLARE_API_TOKEN": "t"})
    assert (settings.token.reveal(), settings.read_only, settings.capture_limit) == ("t", True, 2 * 10**9)
    with pytest.raises(KeyringUnavailable, match="CLOUDFLARE_API_TOKEN"):
        load().require_token()


def test_the_wrangler_account_comes_last_and_a_damaged_file_does_not_stop_a_run(load, tmp_path):
    wrangler = tmp_path / "wrangler.toml"
    wrangler.write_text(f'account_id = "{B}"')
    assert (load().account_id, load().sources["account_id"]) == (B, str(wrangler))
    assert load(account=A).account_id == A
    wrangler.write_text("[[")
    assert load().account_id is None


def test_switching_takes_the_profiles_login_and_keeps_the_read_only_flag(load, paths, prod):
    current = load({"CLOUDFLARE_API_TOKEN": "env-token", "CLOUDFLARE_ACCOUNT_ID": B}, read_only=True)
    switched = switch_profile(current, "prod", paths)
    assert (switched.token.reveal(), switched.account_id, switched.read_only) == ("prod-token", A, True)


def test_switching_leaves_the_old_profiles_settings_behind(load, paths, prod):
    Profiles(paths).save("dev", Profile(api_base_url=LOCAL, read_only=True), Token("dev-token"))
    switched = switch_profile(load(profile="dev"), "prod", paths)
    assert (switched.api_base_url, switched.read_only) == (None, False)


def test_switching_cannot_reach_cloudflare_from_a_local_server(paths, prod):
    with pytest.raises(ConfigError, match="is for Cloudflare"):
        switch_profile(Settings(token=Token("demo"), api_base_url=LOCAL), "prod", paths).require_token()


def test_a_login_is_loaded_again_and_never_lifts_read_only(load, paths, vault):
    save_login(Settings(token=Token("one"), account_id=A, api_base_url=LOCAL, read_only=True), "dev", paths)
    save_login(Settings(token=Token("two"), account_id=B, api_base_url=LOCAL), "dev", paths)
    settings = load()
    assert (settings.token.reveal(), settings.account_id, settings.read_only) == ("two", B, True)


@pytest.mark.parametrize(
    "variable", ["CLOUDFLARE_ACCOUNT_ID", "CLOUDFLARE_API_TOKEN", "K2TUI_CAPTURE_LIMIT", "K2TUI_PROFILE"]
)
def test_a_bad_variable_is_named(load, variable):
    with pytest.raises(UsageError, match=variable):
        load({variable: "not so"})
