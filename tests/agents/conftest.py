"""A session in the test's own process, and the real server under the SDK's client."""

import json
import os
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from k2tui.agents.replies import reply_json
from k2tui.agents.session import AgentSession
from k2tui.scanning.request import ScanRequest
from tests.support.account import settings_for
from tests.support.command import K2TUI

MINUTE = 60_000


def event(k2, minutes_ago, **fields):
    return k2.now_ms() - round(minutes_ago * MINUTE), json.dumps(fields).encode(), {}


@pytest.fixture
def orders(k2):
    """Ten records a minute for two hours. The last half hour has version b, half of which fail."""
    first_ms = k2.now_ms() - 120 * MINUTE - 30_000  # read once, so that any whole hour holds exactly 600
    records = []
    for number in range(1200):
        is_new = number >= 900
        status = 500 if is_new and number % 2 else 200
        fields = {"id": number, "version": "b" if is_new else "a", "status": status}
        records.append((first_ms + number * 6000, json.dumps(fields).encode(), {}))
    return k2.add_stream("orders", records)


@pytest.fixture
def session(k2):
    """Gives a function that calls a tool, and returns its result as the agent would read it."""

    @asynccontextmanager
    async def session(*permissions, **options):
        settings = settings_for(k2, *permissions)
        async with AgentSession(ScanRequest(**options), lambda: settings, print) as opened:

            async def ask(tool, **arguments):
                return json.loads(reply_json(await opened.call(tool, arguments)))

            yield ask

    return session


@pytest.fixture
def connect(k2, tmp_path):
    @asynccontextmanager
    async def connect(*options, mode="auto"):
        arguments = [*K2TUI[1:], "mcp", *options]
        server = StdioServerParameters(command=K2TUI[0], args=arguments, env=os.environ | k2.env())
        with (tmp_path / "stderr").open("w") as stderr:
            async with Client(stdio_client(server, stderr), mode=mode) as client:
                yield client
        assert (tmp_path / "stderr").read_text() == ""

    return connect
