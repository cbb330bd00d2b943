"""Carries requests to the planes over HTTP, through whatever network the switches describe."""

import asyncio
import gzip
import socket
from concurrent.futures import Future
from contextlib import suppress
from weakref import WeakSet

from aiohttp import web
from msgspec import structs

from k2tui.emulator.account import Account
from k2tui.emulator.audit import Audit
from k2tui.emulator.calls import MAX_REQUEST_BYTES, Call, find_route
from k2tui.emulator.control import ControlPlane
from k2tui.emulator.cors import cors_headers
from k2tui.emulator.data import DataPlane
from k2tui.emulator.replies import PROXY_ERROR, Refusal, Reply
from k2tui.emulator.switches import Fault, Hold, Switches
from k2tui.emulator.throttle import Throttle

_FAST_CHUNK = 1 << 18
_SLOW_CHUNK = 1 << 14


class Server:
    def __init__(self, account: Account, control: ControlPlane, switches: Switches, audit: Audit) -> None:
        self._account = account
        self._control = control
        self._data = DataPlane(account, switches)
        self._switches = switches
        self._audit = audit
        self._connections: WeakSet[asyncio.Task[None]] = WeakSet()
        self._link = Throttle(slack=0.004)  # a sleep always overshoots, so it may catch up a little

    async def run(self, listener: socket.socket, stop: Future[None]) -> None:
        handlers = web.Server(self._handle, access_log=None, auto_decompress=False)
        server = await asyncio.get_running_loop().create_server(handlers, sock=listener, backlog=512)
        await asyncio.wrap_future(stop)
        server.close()
        for connection in handlers.connections:
            if connection.transport:
                connection.transport.abort()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        response = web.StreamResponse()
        with suppress(ConnectionError, web.RequestPayloadError):  # a client may hang up at any point
            call = await _receive(request)
            # A task serves one connection, and a new one costs the TCP and TLS handshakes.
            await self._travel(0.5 if request.task in self._connections else 2.5)
            self._connections.add(request.task)
            reply, fault = await self._serve(call)
            await self._travel(0.5)
            if fault not in ("dropped", "lost"):
                await self._send(request, response, reply, cut=fault == "cut")
                if fault != "cut":
                    return response
        if request.transport:
            request.transport.close()
        return response

    async def _serve(self, call: Call) -> tuple[Reply, Fault | None]:
        with self._account.lock:
            stream = self._account.streams.get(call.ids.get("stream", ""))
            self._audit.note(call, stream)
            fault = self._switches.next_fault(call.route)
            try:
                reply = self._answer(call, fault)
            except Refusal as refusal:
                reply = refusal.reply(call.route)
        try:
            if delay := reply.delay + self._switches.delays.get(call.route, 0):
                await asyncio.sleep(delay)
            if isinstance(fault, Hold):
                fault.reached.set()
                while not fault.released.is_set():  # it is set from another thread
                    await asyncio.sleep(0.005)
        finally:
            self._data.finish(call)
        return structs.replace(reply, headers={**cors_headers(call, stream), **reply.headers}), fault

    def _answer(self, call: Call, fault: Fault | None) -> Reply:
        if isinstance(fault, Reply):
            return fault
        if fault in ("html", "dropped"):
            return PROXY_ERROR
        if isinstance(fault, int) and fault != 10212:
            raise Refusal(fault)
        if call.route == "unknown":
            raise Refusal(7003)
        reply = self._control.answer(call) if call.is_control else self._data.answer(call, fault)
        if fault == 10212:
            raise Refusal(10212)
        return reply

    async def _travel(self, round_trips: float) -> None:
        if latency := self._switches.latency:
            await asyncio.sleep(round_trips * latency * self._switches.random.uniform(0.8, 1.2))

    async def _send(
        self, request: web.BaseRequest, response: web.StreamResponse, reply: Reply, *, cut: bool
    ) -> None:
        body = reply.body
        response.set_status(reply.status)
        response.headers["Content-Type"] = reply.content_type
        if self._switches.gzip and body and "gzip" in request.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            response.headers["Content-Encoding"] = "gzip"
        response.content_length = len(body)
        response.headers.update(reply.headers)
        await response.prepare(request)
        rest = memoryview(body)[: len(body) // 2 if cut else None]
        while rest:
            size = min(len(rest), _SLOW_CHUNK if self._switches.mbit else _FAST_CHUNK)
            if mbit := self._switches.mbit:
                await asyncio.sleep(self._link.delay(size, mbit * 1e6 / 8))
            await response.write(rest[:size])
            self._audit.bytes_sent += size
            rest = rest[size:]


async def _receive(request: web.BaseRequest) -> Call:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")  # curl waits for this before a large body
    body = bytearray()
    async for chunk in request.content.iter_any():
        if len(body) <= MAX_REQUEST_BYTES:  # the rest is read and dropped, so that the refusal can be heard
            body += chunk
    route, ids = find_route(request.method, request.path)
    headers = {name.lower(): value for name, value in request.headers.items()}
    return Call(route, request.path, ids, dict(request.query), headers, bytes(body))
