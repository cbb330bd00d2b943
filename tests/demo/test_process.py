"""The demo's own process."""

import subprocess
import sys

import psutil
import pytest

from k2tui.api import AccountClient
from k2tui.demo import facts
from k2tui.demo.process import demo_server
from k2tui.errors import K2tuiError
from tests.support.waiting import has_ended, wait_until

PARENT = """
import asyncio, sys
from k2tui.demo.process import demo_server

async def main():
    async with demo_server():
        print("aiohttp" in sys.modules, flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


async def test_it_needs_no_credentials_and_ends_with_its_block(monkeypatch):
    monkeypatch.setenv("CLOUDFLARE_API_TOKEN", "the-users-own")
    async with demo_server() as settings, AccountClient(settings.token, settings.api_base_url) as api:
        assert (await api.streams(settings.account_id))[0].name == facts.ORDERS
        [child] = [found for found in psutil.Process().children() if "k2tui.demo.process" in found.cmdline()]
        assert "the-users-own" not in child.environ().values()
    assert has_ended(child)


def test_it_ends_when_its_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert parent.stdout.readline() == "False\n"
            [child] = psutil.Process(parent.pid).children()
        finally:
            parent.kill()
    wait_until(lambda: has_ended(child))


async def test_a_warning_does_not_stop_it(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import warnings; warnings.warn('something is old')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    async with demo_server() as settings:
        assert settings.api_base_url.startswith("http://127.0.0.1:")


async def test_a_failure_to_start_names_its_cause(tmp_path, monkeypatch):
    (tmp_path / "aiohttp.py").write_text("raise ImportError('aiohttp is broken')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(K2tuiError, match="The demo did not start: ImportError: aiohttp is broken"):
        async with demo_server():
            pass
