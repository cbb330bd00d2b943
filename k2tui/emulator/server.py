"""Passes HTTP requests to the two planes, with the delays and faults that are switched on."""

import asyncio
import logging
import socket
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from typing import NoReturn
from weakref import WeakKeyDictionary

from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec import json, structs

from k2tui.emulator.account import Account, Stream
from k2tui.emulator.calls import Call, Route, body_limit, find_route
from k2tui.emulator.control import ControlPlane
from k2tui.emulator.data import DataPlane, cors_headers
from k2tui.emulator.replies import PROXY_ERROR, PROXY_TIMEOUT, LazyBody, Refusal, Reply
from k2tui.emulator.switches import Fault, Hold, Late, Switches, Throttle

_FAST_CHUNK = 1 << 18
_SLOW_CHUNK = 1 << 14
_KEPT_CALLS = 2000
_KEPT_BODY_BYTES = 4096

# aiohttp logs a request that it cannot parse with the bad line in full, and that line may hold a token.
_LOGGER = logging.getLogger("k2tui.emulator")
_LOGGER.addFilter(lambda entry: not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError)))


@dataclass(slots=True)
class Audit:
    """What clients have asked of the local K2. A request counts when it arrives, even if it then fails."""

    requests: Counter[Route] = field(default_factory=Counter)
    control_requests: int = 0
    touched: Counter[str] = field(default_factory=Counter)  # consume, ack, nack, extend by subscription name
    calls: deque[Call] = field(default_factory=lambda: deque(maxlen=_KEPT_CALLS))  # long bodies are cut
    bytes_sent: int = 0

    def note(self, call: Call, stream: Stream | None) -> None:
        self.requests[call.route] += 1
        self.control_requests += call.is_control
        self.calls.append(structs.replace(call, body=call.body[:_KEPT_BODY_BYTES]))
        if stream and call.route in ("consume", "ack", "nack", "extend"):
            subscription = stream.subscriptions.get(call.ids.get("subscription", ""))
            if subscription:
                self.touched[subscription.name] += 1

    def calls_to(self, route: Route) -> list[Call]:
        return [call for call in list(self.calls) if call.route == route]


class Server:
    def __init__(self, account: Account, control: ControlPlane, switches: Switches, audit: Audit) -> None:
        self._account = account
        self._control = control
        self._data = DataPlane(account, switches)
        self._switches = switches
        self._audit = audit
        self._network = 0  # counts the changes of network
        self._connections = WeakKeyDictionary[asyncio.Task[None], int]()  # the network that each was made on
        self._late_until_ack = defaultdict[tuple[str, str], list[Call]](list)  # by subscription and worker
        self._late_tasks: set[asyncio.Task[None]] = set()
        self._link = Throttle(slack=0.004)  # a sleep always overshoots, so it may catch up a little

    async def run(self, listener: socket.socket, stop: Future[None]) -> None:
        handlers = web.Server(self._handle, logger=_LOGGER, access_log=None, auto_decompress=False)
        server = await asyncio.get_running_loop().create_server(handlers, sock=listener, backlog=512)
        await asyncio.wrap_future(stop)
        server.close()
        for connection in handlers.connections:
            if connection.transport:
                connection.transport.abort()

    def silence(self) -> None:
        """Makes the connections that are open now go silent for good, as a change of network does."""
        self._network += 1

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        response = web.StreamResponse()
        with suppress(ConnectionError, web.RequestPayloadError):  # a client may hang up at any point
            # A task serves one connection, and a new one costs the TCP and TLS handshakes.
            round_trips = 0.5 if request.task in self._connections else 2.5
            self._connections.setdefault(request.task, self._network)
            call = await _receive(request)
            await self._travel(request, round_trips)
            reply, fault = await self._serve(call)
            await self._travel(request, 0.5)
            if fault == "silent":
                await _until_hung_up(request)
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
        reply = await self._carry_out(call, fault)
        if call.route == "ack" and self._late_until_ack:
            for late in self._late_until_ack.pop(_worker_of(call), ()):
                await self._carry_out(late)
        return structs.replace(reply, headers={**cors_headers(call, stream), **reply.headers}), fault

    async def _carry_out(self, call: Call, fault: Fault | None = None) -> Reply:
        try:
            with self._account.change():
                try:
                    reply = self._answer(call, fault)
                except Refusal as refusal:
                    reply = refusal.reply(call.route)
        except Refusal as undone:  # the change could not be stored
            reply = undone.reply(call.route)
        try:
            if delay := reply.delay + self._switches.delays.get(call.route, 0):
                await asyncio.sleep(delay)
            if isinstance(fault, Hold):
                fault.reached.set()
                while not fault.released.is_set():  # it is set from another thread
                    await asyncio.sleep(0.005)
        finally:
            with self._account.lock:
                self._data.finish(call)
        return reply

    def _answer(self, call: Call, fault: Fault | None) -> Reply:
        if isinstance(fault, Reply):
            return fault
        if isinstance(fault, Late):
            self._postpone(structs.replace(call), fault.seconds)
            return PROXY_TIMEOUT
        if fault in ("html", "dropped", "silent"):
            return PROXY_ERROR
        fails_after_reserving = fault == 10214 and call.route == "consume" and self._switches.reserves
        if isinstance(fault, int) and fault != 10212 and not fails_after_reserving:
            raise Refusal(fault)
        if call.route == "unknown":
            raise Refusal(7003)
        if call.is_control:
            reply = self._control.answer(call)
        else:
            reply = self._data.answer(call, fault)
        if fault == 10212:  # the request has taken effect, but the client is told that this is unknown
            return Refusal(10212).reply(call.route)
        return reply

    def _postpone(self, call: Call, seconds: float | None) -> None:
        if seconds is None:
            self._late_until_ack[_worker_of(call)].append(call)
            return

        async def carry_out_later() -> None:
            await asyncio.sleep(seconds)
            await self._carry_out(call)

        task = asyncio.create_task(carry_out_later())
        self._late_tasks.add(task)
        task.add_done_callback(self._late_tasks.discard)

    async def _travel(self, request: web.BaseRequest, round_trips: float) -> None:
        """Waits while bytes cross the network. On a connection that has gone silent they never arrive."""
        if seconds := round_trips * self._switches.latency:
            await asyncio.sleep(seconds * self._switches.random.uniform(0.8, 1.2))
        if self._connections[request.task] != self._network:
            await _until_hung_up(request)

    async def _send(
        self, request: web.BaseRequest, response: web.StreamResponse, reply: Reply, *, cut: bool
    ) -> None:
        switches = self._switches
        body = reply.body
        if isinstance(body, bytes):
            body = LazyBody(len(body), iter([body]))
        response.set_status(reply.status)
        response.headers["Content-Type"] = reply.content_type
        response.headers["Date"] = formatdate(self._account.now_ms() / 1000, usegmt=True)
        pieces = body.pieces
        length = body.length
        if switches.gzip and length and "gzip" in request.headers.get("Accept-Encoding", ""):
            response.headers["Content-Encoding"] = "gzip"
            pieces = _gzipped(pieces)
        if cut or ("Content-Encoding" in response.headers and not switches.chunked):
            whole = b"".join(pieces)
            length = len(whole)
            if cut:
                whole = whole[: length // 2]
            pieces = iter([whole])
        if not switches.chunked:
            response.content_length = length
        response.headers.update(reply.headers)
        await response.prepare(request)
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                speed = switches.mbit * 1e6 / 8  # bytes a second; 0 is unlimited
                chunk_size = max(round(speed / 1000), _SLOW_CHUNK) if speed else _FAST_CHUNK
                size = min(len(rest), chunk_size)
                await asyncio.sleep(self._link.delay(size, speed))
                await self._travel(request, 0)
                await response.write(rest[:size])
                self._audit.bytes_sent += size
                rest = rest[size:]


def _gzipped(pieces: Iterator[bytes]) -> Iterator[bytes]:
    deflater = zlib.compressobj(1, wbits=zlib.MAX_WBITS | 16)
    for piece in pieces:
        yield deflater.compress(piece) + deflater.flush(zlib.Z_SYNC_FLUSH)
    yield deflater.flush()


def _worker_of(call: Call) -> tuple[str, str]:
    """Returns the ids of the request's subscription and worker."""
    return call.ids.get("subscription", ""), json.decode(call.body or b"{}").get("worker_id", "")


async def _until_hung_up(request: web.BaseRequest) -> NoReturn:
    while request.transport:
        await asyncio.sleep(0.1)
    raise ConnectionResetError


async def _receive(request: web.BaseRequest) -> Call:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")  # curl waits for this before a large body
    route, ids = find_route(request.method, request.path)
    body = bytearray()
    async for chunk in request.content.iter_any():
        # Past the limit it is read and dropped, so that the client goes on to read the refusal.
        if len(body) <= body_limit(route):
            body += chunk
    headers = {name.lower(): value for name, value in request.headers.items()}
    return Call(route, request.path, ids, dict(request.query), headers, bytes(body))
