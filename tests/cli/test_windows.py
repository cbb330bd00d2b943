"""What Windows does otherwise, acted out on any system."""

import asyncio
import errno
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from k2tui.cli import output, stdin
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
