"""What Windows does otherwise, acted out on any system."""

import asyncio
import errno
import os
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from k2tui import files, units
from k2tui.cli import app, output, serve, stdin
from k2tui.config import Paths
from k2tui.errors import FileError
from tests.support.waiting import DEADLINE


def test_a_closed_pipe_is_reported_there_as_an_invalid_argument(monkeypatch):
    closed = MagicMock(side_effect=OSError(errno.EINVAL, "Invalid argument"))
    monkeypatch.setattr(output, "open", closed, raising=False)
    for platform, error in (("linux", FileError), ("win32", BrokenPipeError)):
        monkeypatch.setattr(output, "sys", SimpleNamespace(platform=platform))
        with pytest.raises(error):
            output.print_text("line")


async def test_ctrl_c_at_the_token_prompt_is_raised_there_by_getpass_itself(monkeypatch):
    monkeypatch.setattr("getpass.getpass", MagicMock(side_effect=KeyboardInterrupt))
    monkeypatch.setattr(stdin, "sys", SimpleNamespace(platform="win32"))
    async with asyncio.timeout(DEADLINE):
        with pytest.raises(KeyboardInterrupt):
            await stdin.ask_secret("API token:")


def test_the_local_zone_refuses_a_time_before_1970_there(monkeypatch):
    class Moment(datetime):
        def astimezone(self, zone=None):
            if self.year < 1970 and None in (zone, self.tzinfo):
                raise OSError(errno.EINVAL, "Invalid argument")
            return super().astimezone(zone)

    monkeypatch.setattr(units, "datetime", Moment)
    monkeypatch.setattr(units, "_EPOCH", Moment(1970, 1, 1, tzinfo=UTC))
    assert datetime.fromisoformat(units.iso(-5000, None)).timestamp() == -5
    assert units.iso(units.parse_time("03:15", -5000, None), None)[11:16] == "03:15"


def test_advice_there_names_no_variable_that_it_ignores(call, orders, monkeypatch):
    Paths.default().state.parent.mkdir(exist_ok=True)
    Paths.default().state.touch()
    assert "or set HOME" in call("replay", "-s", "orders").err
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    assert "Free some space there.\n" in call("replay", "-s", "orders").err


def test_serve_sets_its_variables_for_powershell_there(monkeypatch):
    monkeypatch.setattr(serve, "sys", SimpleNamespace(platform="win32"))
    assert serve._setting_command({"A": "1", "B": "2"}) == "$env:A='1'; $env:B='2'"


def test_open_takes_its_keys_from_the_console_there(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "CONIN$").write_bytes(b"key")
    keys = []
    system = MagicMock(isatty=lambda _: False, dup2=lambda source, _: keys.append(os.read(source, 3)))
    monkeypatch.setattr(app, "os", system)
    monkeypatch.setattr(app, "sys", SimpleNamespace(platform="win32"))
    app._take_keys_from_terminal()
    assert keys == [b"key"]
