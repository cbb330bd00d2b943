import os
import subprocess
import sys

import pytest
from keyring.backends import SecretService

from k2tui.config import Flags, Profile, Profiles, check_keyring, load_settings
from k2tui.errors import KeyringUnavailable
from k2tui.model import Token
from tests.support.keyrings import MemoryKeyring, secret_service, using


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with secret_service(tmp_path_factory.mktemp("home")) as running:
        yield running


def test_a_real_secret_service_keeps_and_forgets_a_token(service, paths, monkeypatch):
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", service.env["DBUS_SESSION_BUS_ADDRESS"])
    with using(SecretService.Keyring()) as backend:
        assert "SecretService" in check_keyring()
        Profiles(paths).save("prod", Profile(), Token("real-token"))
        assert load_settings(Flags(), {}, paths).token.reveal() == "real-token"
        Profiles(paths).remove("prod")
        assert backend.get_password("k2tui", "prod") is None


ASK_A_FROZEN_KEYRING = """
import sys, pathlib
from k2tui.config import Flags, Paths, load_settings, tokens
tokens.DEADLINE_SECONDS = 1.5
paths = Paths(*[pathlib.Path(sys.argv[1])] * 3)
load_settings(Flags(), {"CLOUDFLARE_API_TOKEN": "t"}, paths)
print("touched" if "keyring" in sys.modules else "untouched")
print(load_settings(Flags(), {}, paths).token_problem.message)
"""


def test_a_keyring_that_never_answers_holds_up_neither_the_run_nor_its_exit(service, paths):
    paths.profiles.write_text("[profiles.default]")
    with service.frozen():
        command = [sys.executable, "-c", ASK_A_FROZEN_KEYRING, paths.config]
        said = subprocess.check_output(command, env=os.environ | service.env, text=True, timeout=60)
    assert said.splitlines() == ["untouched", "The keyring did not answer within 1.5 seconds."]


def test_a_backend_that_keeps_plain_files_is_refused(paths):
    class Plaintext(MemoryKeyring):
        priority = 0.5

    with using(Plaintext()) as backend, pytest.raises(KeyringUnavailable, match="safely"):
        Profiles(paths).save("prod", Profile(), Token("t"))
    assert not backend.secrets


def test_a_backends_error_does_not_show_the_token(paths):
    class Chatty(MemoryKeyring):
        def set_password(self, service, username, password):
            raise RuntimeError(f"cannot store {password}")

    with using(Chatty()), pytest.raises(KeyringUnavailable, match=r"cannot store \*\*\*"):
        Profiles(paths).save("prod", Profile(), Token("planted"))
