import pytest

from k2tui.config import Profile, Profiles
from k2tui.errors import ConfigError, FileError, KeyringUnavailable
from k2tui.model import Token

TOKEN = Token("planted-token")


def test_the_token_goes_to_the_keyring_and_the_rest_to_a_private_file(paths, vault):
    Profiles(paths).save("prod", Profile(account_id="a" * 32), TOKEN)
    assert vault.secrets == {("k2tui", "prod"): "planted-token"}
    assert Profiles(paths).saved == {"prod": Profile(account_id="a" * 32)}
    assert not any(b"planted" in file.read_bytes() for file in paths.config.iterdir())
    assert paths.profiles.stat().st_mode & 0o077 == 0


def test_without_a_keyring_nothing_is_saved(paths):
    with pytest.raises(KeyringUnavailable):
        Profiles(paths).save("prod", Profile(), TOKEN)
    assert not paths.profiles.exists()


def test_logging_out_does_not_make_another_profile_the_default(paths, vault):
    profiles = Profiles(paths)
    profiles.save("staging", Profile(), TOKEN)
    profiles.save("prod", Profile(), TOKEN)
    assert profiles.default == "staging"
    profiles.remove("staging")
    assert (Profiles(paths).default, list(vault.secrets)) == (None, [("k2tui", "prod")])
    profiles.set_default("prod")
    assert Profiles(paths).default == "prod"


def test_a_local_login_does_not_replace_a_real_one(paths, vault):
    Profiles(paths).save("prod", Profile(), TOKEN)
    with pytest.raises(ConfigError, match="another profile name"):
        Profiles(paths).save("prod", Profile(api_base_url="http://127.0.0.1:1"), Token("local"))
    assert Profiles(paths).token("prod").reveal() == "planted-token"


def test_a_file_saved_on_windows_is_read_and_keeps_its_comments(paths, vault):
    paths.profiles.write_bytes(b"\xef\xbb\xbf# ours\r\n\r\n[profiles.prod]\r\nread_only = true # always\r\n")
    Profiles(paths).save("dev.eu", Profile(stream="orders"), TOKEN)
    assert Profiles(paths).saved == {"prod": Profile(read_only=True), "dev.eu": Profile(stream="orders")}
    assert "# ours" in paths.profiles.read_text()
    assert "true # always" in paths.profiles.read_text()


def test_two_runs_keep_each_others_profiles(paths, vault):
    first, second = Profiles(paths), Profiles(paths)
    first.save("a", Profile(), TOKEN)
    second.save("b", Profile(), TOKEN)
    assert (list(Profiles(paths).saved), Profiles(paths).default) == (["a", "b"], "a")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[profiles.prod", "Expected"),
        (b"[profiles.prod]\nreadonly = true", "readonly"),
        (b'[profiles.prod]\nread_only = "no"', "bool"),
        (b'[profiles.prod]\ntoken = "planted-token"', "unknown field `token`"),
        (b'[profiles.prod]\naccount_id = "planted-token"', "account id"),
        (b'[profiles.prod]\ncapture_limit = "lots"', "not a size"),
        (b'default = "gone"', "gone"),
        ("[profiles.prod]".encode("utf-16"), "UTF-8"),
        pytest.param(b"a = " + b"[" * 5000, "(?i)nested", id="deep"),
        pytest.param(b"#" * 1_000_001, "larger than 1.0 MB", id="huge"),
    ],
)
def test_a_damaged_file_is_named_and_never_overwritten(paths, vault, content, cause):
    opened_earlier = Profiles(paths)
    paths.profiles.write_bytes(content)
    with pytest.raises(FileError, match=cause) as refused:
        opened_earlier.save("dev", Profile(), TOKEN)
    assert str(paths.profiles) in str(refused.value)
    assert "planted" not in str(refused.value)
    assert paths.profiles.read_bytes() == content
