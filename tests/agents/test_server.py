"""`k2tui mcp` as a client meets it."""

import asyncio
import json
import shlex
import signal
import subprocess
import sys

import pytest

from k2tui.cli.parser import parse
from k2tui.demo import facts
from k2tui.demo.story import Story
from k2tui.questions import QUESTIONS
from tests.masking.planted import EMAIL, leaks, planted_records
from tests.support.docs import examples
from tests.support.waiting import DEADLINE


async def test_an_agent_investigates_the_demo_with_one_download_and_sees_no_secret(k2, connect):
    Story(k2, scale=0.05)
    k2.delete_stream(k2.streams[facts.FULL_STREAM])  # it has no room for a subscription
    k2.add_stream(
        "planted", [(k2.now_ms() - 60_000, sent.content, sent.headers) for sent in planted_records()]
    )
    texts = []

    async with connect("--mask-field", ".customer.name") as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            texts.append(result.model_dump_json())
            return result.content[0].text if result.is_error else json.loads(result.content[0].text)

        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == {"status", "records", "follow", "sql", *QUESTIONS}
        assert all(tool.annotations.read_only_hint for tool in tools)
        taken = {name for tool in tools for name in tool.input_schema["properties"]}
        assert taken == {
            "streams",
            "since",
            "until",
            "filter",
            "field",
            "limit",
            "vs",
            "which",
            "value",
            "query",
        }

        changes = await call("changes")
        assert changes["complete"], changes
        letters = next(row for row in changes["rows"] if row["stream"] == facts.DEAD_LETTERS)
        assert "TimeoutError" in json.dumps((await call("records", filter=letters["filter"]))["rows"])

        explained = await call("explain", filter=f"stream:{facts.HTTP_LOGS} response.status>=500")
        assert facts.FAILING_VERSION in explained["rows"][0]["filter"]

        trail = await call("follow", value=facts.DOUBLE_CHARGED_ORDER)
        assert facts.TWO_CHARGES_ERROR in json.dumps(trail["rows"])
        assert {facts.ORDERS, facts.PAYMENTS} <= {row["stream"] for row in trail["rows"]}

        query = f"select count(*) as n from orders where order_id = {facts.ORDER_ID}"
        counted = await call("sql", query=query)
        assert counted["rows"] == [{"n": len(facts.ORDER_EVENTS)}]
        assert counted["downloaded"].startswith("0 records")

        planted = {"streams": ["planted"], "filter": "status=500"}
        assert "@masked.example" in json.dumps(await call("records", **planted, limit=3))
        for tool in ("describe", "explain", "count"):
            assert "rows" in await call(tool, **planted)
        for tool, field in (("top", "notes"), ("top", "h:cookie"), ("patterns", ".")):
            assert (await call(tool, field=field, streams=["planted"]))["rows"]
        assert (await call("follow", value="ord_3", streams=["planted"]))["rows"]
        assert (await call("sql", query="select *, _content, _headers from planted"))["rows"]
        assert "order_id" in await call(
            "sql", query="select _content::int from planted"
        )  # the error quotes it
        assert "cannot read or write a file" in await call("sql", query="from read_text('pyproject.toml')")

    assert leaks("\n".join(texts)) == []
    assert k2.token not in "\n".join(texts)
    assert k2.audit.requests["create_subscription"] == len(k2.streams)
    assert not {"produce", "create_stream", "update_stream", "delete_stream"} & set(k2.audit.requests)


async def test_a_long_read_reports_progress_and_goes_on_after_it_is_cancelled(k2, orders, connect):
    k2.switches.batch_records = 100
    k2.script("consume", None)
    held = k2.hold("consume")
    orders.append([(k2.now_ms(), json.dumps({"email": EMAIL}).encode(), {})])
    reports = asyncio.Queue()

    async def note(progress, total, message):
        reports.put_nowait(message)

    async with connect("--no-mask", mode="legacy") as client:
        call = asyncio.create_task(client.call_tool("count", {}, progress_callback=note))
        assert await asyncio.to_thread(held.reached.wait, DEADLINE)
        async with asyncio.timeout(DEADLINE):
            while not (await reports.get()).startswith("Read "):
                pass
        call.cancel()
        assert not (await client.call_tool("status", {})).is_error
        held.release()
        result = json.loads((await client.call_tool("records", {"limit": 1})).content[0].text)
    assert result["summary"] == "1,201 matches of 1,201 records"
    assert result["rows"][0]["content"] == {"email": EMAIL}
    assert k2.audit.requests["create_subscription"] == 1


def send(command, method, **more):
    command.process.stdin.write(json.dumps({"jsonrpc": "2.0", "method": method, **more}).encode() + b"\n")
    command.process.stdin.flush()


@pytest.mark.parametrize(("ending", "is_reading"), [("eof", True), ("SIGTERM", False), ("killed", True)])
def test_it_leaves_nothing_when_the_client_goes(k2, orders, spawn, home, ending, is_reading):
    held = k2.hold("consume")
    server = spawn("mcp", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "x", "version": "1"},
    }
    send(server, "initialize", id=1, params=client)
    server.process.stdout.readline()
    send(server, "notifications/initialized")
    send(server, "tools/call", id=2, params={"name": "count"})
    assert held.reached.wait(DEADLINE)
    if not is_reading:
        held.release()
        assert b"1,200 matches" in server.process.stdout.readline()
    assert orders.names()

    if ending == "SIGTERM":
        server.signal(signal.SIGTERM)
    elif ending == "killed":
        server.process.stdout.close()
    if ending != "SIGTERM":
        server.process.stdin.close()
    assert (server.finish().status, server.err) == (143 if ending == "SIGTERM" else 0, "")
    assert orders.names() == []
    assert not list(home.rglob("*.blocks"))
    held.release()


def test_without_the_extra_it_says_what_to_install():
    script = (
        "import sys; sys.modules['mcp'] = None; sys.argv[1:] = ['mcp']; import k2tui.cli; k2tui.cli.main()"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, input="")
    assert (ran.returncode, ran.stdout) == (1, "")
    advised = shlex.split(ran.stderr.partition("Run: ")[2])
    assert advised == [sys.executable, "-m", "pip", "install", "k2tui[mcp]"]


def test_the_configuration_in_the_manual_starts_the_server():
    (configuration,) = map(json.loads, examples("agents.md", "json"))
    assert parse(configuration["mcpServers"]["k2tui"]["args"]).run == "mcp:mcp"
