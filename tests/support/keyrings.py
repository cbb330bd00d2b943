"""Keyrings for tests: a real Secret Service on a private bus, and one in memory."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import closing, contextmanager

import keyring
import pytest
from keyring.backend import KeyringBackend

SECRET_SERVICE = "keyring.backends.SecretService.Keyring"


class MemoryKeyring(KeyringBackend):
    priority = 1
    viable = False  # never picked by keyring's own search

    def __init__(self):
        super().__init__()
        self.secrets = {}

    def get_password(self, service, username):
        return self.secrets.get((service, username))

    def set_password(self, service, username, password):
        self.secrets[service, username] = password

    def delete_password(self, service, username):
        del self.secrets[service, username]


@contextmanager
def using(backend):
    """Makes `backend` this process's keyring."""
    before = keyring.get_keyring()
    keyring.set_keyring(backend)
    try:
        yield backend
    finally:
        keyring.set_keyring(before)


class SecretService:
    """A running GNOME Keyring. Give `env` to a command to make it use this one."""

    def __init__(self, address, daemon):
        self.env = {"DBUS_SESSION_BUS_ADDRESS": address, "PYTHON_KEYRING_BACKEND": SECRET_SERVICE}
        self._daemon = daemon

    @contextmanager
    def frozen(self):
        """It keeps its name on the bus, and never answers."""
        self._daemon.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._daemon.send_signal(signal.SIGCONT)


@contextmanager
def secret_service(home):
    """Runs a Secret Service whose files are in `home`, or skips the test."""
    for program in ("dbus-run-session", "gnome-keyring-daemon"):
        if not shutil.which(program):
            pytest.skip(f"a real keyring needs {program}, which is not installed")
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    quiet = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    # The bus lasts as long as `cat`, which ends when its stdin closes.
    hold_bus = ["dbus-run-session", "--", "sh", "-c", 'echo "$DBUS_SESSION_BUS_ADDRESS"; exec cat']
    serve = ["gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"]
    with subprocess.Popen(hold_bus, env=env, stdout=subprocess.PIPE, **quiet) as bus:
        address = env["DBUS_SESSION_BUS_ADDRESS"] = bus.stdout.readline().strip()
        with subprocess.Popen(serve, env=env, stdout=subprocess.DEVNULL, **quiet) as daemon:
            try:
                daemon.stdin.write("password")
                daemon.stdin.close()
                _wait_for_secrets(address)
                yield SecretService(address, daemon)
            finally:
                daemon.kill()


def _wait_for_secrets(address):
    from jeepney import message_bus
    from jeepney.io.blocking import open_dbus_connection

    deadline = time.monotonic() + 60
    with closing(open_dbus_connection(address)) as bus:
        while not bus.send_and_get_reply(message_bus.NameHasOwner("org.freedesktop.secrets")).body[0]:
            assert time.monotonic() < deadline, "the Secret Service did not start"
            time.sleep(0.02)
