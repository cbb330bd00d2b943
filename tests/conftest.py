"""Shuts every test off from the user's settings and the network, and gives it a local K2."""

import gc
import ipaddress
import os
import socket
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, settings

from k2tui.emulator import LocalK2
from tests.support.command import Command
from tests.support.spare_workers import share_workers, spares

__all__ = ["share_workers", "spares"]

# At import, since a failed snapshot test writes the whole environment into its report.
_USERS_OWN = ("CLOUDFLARE_", "K2_", "K2TUI_", "TEXTUAL", "NO_COLOR", "FORCE_COLOR", "COLORFGBG", "SSH_")
for _name in os.environ.keys() - {"K2TUI_SEEDS"}:  # that one is the tests' own
    if _name.startswith(_USERS_OWN) or _name.upper().endswith("_PROXY"):
        del os.environ[_name]
os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"

settings.register_profile(
    "k2tui",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("k2tui")


def pytest_configure(config):
    config.addinivalue_line("markers", "leaves_subscriptions: the test ends with a k2tui-* subscription")
    config.addinivalue_line("markers", "own_workers: the test needs new worker processes, which end with it")


def pytest_collection_finish():
    gc.freeze()  # the modules and tests never become garbage
    gc.set_threshold(20_000)


@pytest.fixture(scope="module", autouse=True)
def _small_heap():
    """Spares later collections a walk through what a module leaves, such as apps in Textual's caches."""
    yield
    gc.collect()
    gc.freeze()


def _is_loopback(host):
    try:
        return host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@pytest.fixture(scope="session", autouse=True)
def _fence():
    """No name is looked up, and a subprocess's request for another host goes to a port that refuses it."""
    look_up = socket.getaddrinfo

    def look_up_loopback(host, *args, **kwargs):
        if not _is_loopback(host.decode() if isinstance(host, bytes) else host):
            pytest.fail(f"A test tried to reach {host!r}")
        return look_up(host, *args, **kwargs)

    with socket.socket() as deaf, pytest.MonkeyPatch.context() as patch:
        deaf.bind(("127.0.0.1", 0))
        patch.setenv("ALL_PROXY", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        patch.setenv("NO_PROXY", "127.0.0.1,localhost,::1")
        patch.setattr(socket, "getaddrinfo", look_up_loopback)
        yield


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """Apart from pytest's own folders, all of which it lists to number the next."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def home(homes, monkeypatch):
    """The folder that holds this test's `config`, `state`, `cache` and `data` folders."""
    folder = Path(mkdtemp(dir=homes))
    for kind in ("config", "state", "cache", "data"):
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(folder / kind))
    return folder


@pytest.fixture
def k2(request):
    """A running local K2 with no streams. Leaving a temporary subscription on it fails the test."""
    with LocalK2() as server:
        yield server
    left = [
        name for stream in server.streams.values() for name in stream.names() if name.startswith("k2tui-")
    ]
    if left and not request.node.get_closest_marker("leaves_subscriptions"):
        pytest.fail(f"Temporary subscriptions were left behind: {left}")


@pytest.fixture
def spawn(k2, tmp_path, home):
    """Starts `k2tui ARGS...` in `tmp_path`, pointed at `k2`. What still runs at the end is killed."""
    commands = []

    def start(*args, env=None, **options):
        commands.append(Command(args, home, env=k2.env() | (env or {}), **{"cwd": tmp_path} | options))
        return commands[-1]

    yield start
    for command in commands:
        command.close()


@pytest.fixture
def run(spawn):
    """The same as `spawn`, but it returns once the command has ended."""
    return lambda *args, **options: spawn(*args, **options).finish()
