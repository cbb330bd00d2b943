"""One HTTP request to K2: where a token may be sent, and how a reply is read within limits."""

from __future__ import annotations

import ipaddress
import math
import re
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

import msgspec

from k2tui import __version__
from k2tui.api.clock import K2Clock
from k2tui.api.wire import bad_reply, cut_short, refusal
from k2tui.errors import UsageError
from k2tui.model import Permission, Token, checked_id
from k2tui.units import format_size

if TYPE_CHECKING:
    from httpx import Response

    from k2tui.api.connections import Connections

# K2 sends 10 MB of record data at most, but JSON can spend six bytes on one byte of a header.
MAX_REPLY_BYTES = 64_000_000

_LONGEST_REFUSAL = 65_536
_INFLATE_STEP = 1 << 18
_HEADERS = {"User-Agent": f"k2tui/{__version__}", "Accept": "application/json", "Accept-Encoding": "gzip"}
# Strict, so that no two URL parsers can disagree about the host.
_LABEL = r"[a-z0-9_-]{1,63}"
_URL = re.compile(
    rf"https?://({_LABEL}(\.{_LABEL})*\.?|\[[0-9a-f:]+\])(:[0-9]+)?(/[a-z0-9_.~%/-]*)?",
    re.IGNORECASE | re.ASCII,
)


def default_endpoint(stream_id: str) -> str:
    return f"https://{checked_id(stream_id, 'stream')}.k2.cloudflarestorage.com"


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_well_formed(url: str) -> bool:
    try:
        return _URL.fullmatch(url) is not None and urlsplit(url).port != 0
    except ValueError:  # the port is out of range, or the brackets hold no address
        return False


def checked_url(text: str, what: str) -> str:
    """Returns a base URL that is safe to send a token to, without its last slash."""
    url = text.strip().rstrip("/")
    if not _is_well_formed(url):
        raise UsageError(
            f"The {what} is not a URL that k2tui can use.",
            "Write it as https://host[:port][/path], with no user name, query or fragment.",
        )
    if not url.lower().startswith("https:") and not is_loopback(url):
        raise UsageError(
            f"The {what} {url} would send the token unencrypted.", "Use https, or a loopback address."
        )
    return url


class Reply:
    """A body that is read only as far as it is wanted."""

    def __init__(self, response: Response, chunks: AsyncIterator[bytes]) -> None:
        self._response = response
        headers = response.headers
        self.encoding = headers.get("content-encoding", "").lower()  # how it was compressed on the way
        if self.encoding not in ("", "identity", "gzip"):
            raise bad_reply("it is compressed in a way that was not asked for")
        self._chunks = chunks
        self.length: int | None = None  # of the whole body, if it is known
        if self.encoding == "gzip":
            self._chunks = _inflated(chunks)
        elif stated := headers.get("content-length"):
            self.length = int(stated)
        self.body = bytearray()
        self.complete = False

    async def read(self, at_least: float = math.inf) -> bytearray:
        while not self.complete and len(self.body) < at_least:
            self.body += await self._next_chunk(len(self.body))
        return self.body

    async def read_into(self, buffer: bytearray) -> bytearray:
        """Returns `buffer` with the whole body in it. Reusing a buffer avoids page faults."""
        end = len(self.body)
        buffer[:end] = self.body
        try:
            while not self.complete:
                chunk = await self._next_chunk(end)
                buffer[end : end + len(chunk)] = chunk
                end += len(chunk)
        finally:
            # After an error the buffer is emptied, since the traceback would keep its memory in use.
            kept = end if self.complete else 0
            del buffer[kept:]
        return buffer

    async def _next_chunk(self, size_so_far: int) -> bytes:
        chunk = await anext(self._chunks, None)
        self.complete = chunk is None
        if max(size_so_far + len(chunk or b""), self.length or 0) > MAX_REPLY_BYTES:
            raise bad_reply(f"it is larger than {format_size(MAX_REPLY_BYTES)}")
        return chunk or b""

    @property
    def received(self) -> int:
        """The bytes of the body that have crossed the network, before any gzip is undone."""
        return self._response.num_bytes_downloaded


async def _inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    # In steps: httpx would inflate each chunk whole, to a thousand times its size, before it can be refused.
    inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
    async for chunk in chunks:
        while chunk:
            try:
                inflated = inflater.decompress(chunk, _INFLATE_STEP)
            except zlib.error:
                raise bad_reply("its gzip data is damaged") from None
            if inflater.unused_data:
                raise bad_reply("something follows its gzip data")
            yield inflated
            chunk = inflater.unconsumed_tail
    if not inflater.eof:
        raise cut_short()


class Transport:
    """Requests to one checked base URL."""

    def __init__(self, base_url: str, token: Token | str | None, clock: K2Clock | None) -> None:
        self.clock = clock or K2Clock()
        self.base_url = base_url
        self.token = Token(token) if isinstance(token, str) else token
        self._connections: Connections | None = None

    async def aclose(self) -> None:
        if self._connections:
            await self._connections.aclose()

    async def request(
        self,
        method: str,
        path: str,
        permission: Permission,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        *,
        urgent: bool = False,
    ) -> bytearray:
        async with self.open(method, path, permission, body, headers, urgent=urgent) as reply:
            return await reply.read()

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        permission: Permission,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        *,
        urgent: bool = False,
    ) -> AsyncIterator[Reply]:
        """Yields a successful reply as it begins. Leaving before it is read hangs up.

        An `urgent` request soon gives up on a reused connection, so that its retry gets a new one.
        """
        if self._connections is None:
            from k2tui.api.connections import Connections

            self._connections = Connections(self.base_url, self.mask, is_local=is_loopback(self.base_url))
        sent = {**_HEADERS, **(headers or {})}
        if self.token:
            sent["Authorization"] = f"Bearer {self.token.reveal()}"
        if body is not None:
            sent["Content-Type"] = "application/json"
        if body is None or isinstance(body, bytes):
            content = body
        else:
            content = msgspec.json.encode(body)
        asked_ms = self.clock.local_ms()
        async with self._connections.send(method, path, sent, content, urgent=urgent) as (response, chunks):
            if response.is_success or "json" in response.headers.get("content-type", ""):
                # Any other reply may be a proxy's, with a clock of its own.
                self.clock.observe_date(response.headers.get("date", ""), asked_ms)
            reply = Reply(response, chunks)
            status = response.status_code
            start_bytes = _LONGEST_REFUSAL if status >= 300 else 1024
            start = await reply.read(start_bytes)
            if error := refusal(status, response.headers, start[:_LONGEST_REFUSAL], permission, self.mask):
                raise error
            yield reply

    def mask(self, text: str) -> str:
        if self.token:
            return self.token.mask(text)
        return text


class Client:
    """Holds connections from its first request until it is closed, or its `async with` block ends."""

    _transport: Transport

    @property
    def clock(self) -> K2Clock:
        return self._transport.clock

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()
