"""Clients of the local K2 that do not wait between tries, and a server that sends any bytes it is told to."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress

import pytest

from k2tui.api import AccountClient, Backoff, RetryPolicy, StreamClient
from k2tui.emulator import Reply

QUICK = RetryPolicy(attempts=3, backoff=Backoff(0, 0))
ID = "a" * 32
TOKEN = "s3cret-t0ken-0123456789"


def result(value, **more):
    return Reply(200, json.dumps({"success": True, "result": value, **more}).encode())


def refused(status, code, message="No", **headers):
    body = {"success": False, "errors": [{"code": code, "message": message}], "result": None}
    return Reply(status, json.dumps(body).encode(), headers)


@pytest.fixture
def orders(k2):
    return k2.add_stream("orders")


@pytest.fixture
def billing(orders):
    return orders.subscribe("billing").id


@pytest.fixture
async def stack():
    async with AsyncExitStack() as exits:
        yield exits


@pytest.fixture
def connect(k2, orders, stack):
    def make(token=k2.token, endpoint=None):
        client = StreamClient(orders.id, token, endpoint or k2.endpoint(orders), retry=QUICK)
        return stack.push_async_exit(client)

    return make


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def sign_in(k2, stack):
    return lambda token=k2.token, **options: stack.push_async_exit(
        AccountClient(token, k2.api_base_url, retry=QUICK, **options)
    )


@pytest.fixture
def account(sign_in):
    return sign_in()


@pytest.fixture
def listen(stack):
    """Serves `answer(reader, writer)` on loopback. Gives the port, and the heads of the requests so far."""

    async def start(answer, ssl=None):
        heads, tasks = [], []

        async def serve(reader, writer):
            tasks.append(asyncio.current_task())
            try:
                with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                    heads.append(await reader.readuntil(b"\r\n\r\n"))
                    await answer(reader, writer)
            finally:
                writer.transport.abort()

        async def stop():
            server.close()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks)

        server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=ssl)
        stack.push_async_callback(stop)
        return server.sockets[0].getsockname()[1], heads

    return start


def saying(data):
    async def answer(reader, writer):
        writer.write(data)
        await writer.drain()

    return answer
