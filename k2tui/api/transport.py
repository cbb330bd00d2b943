"""Sends one HTTP request to K2, and translates every way that it can fail."""

from __future__ import annotations

import math
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from k2tui import __version__
from k2tui.api.addresses import is_loopback
from k2tui.api.refusals import refusal
from k2tui.api.wire import bad_reply
from k2tui.errors import Unreachable
from k2tui.model import Permission, Token
from k2tui.printable import printable
from k2tui.units import format_size

if TYPE_CHECKING:
    import httpx

# K2 sends 10 MB of record data at most, but JSON can spend six bytes on one byte of a header.
MAX_REPLY_BYTES = 64_000_000
CONNECT_TIMEOUT_S = 10.0
SILENCE_TIMEOUT_S = 30.0

_LONGEST_REFUSAL = 65_536


class Reply:
    """A body that is read only as far as it is wanted."""

    def __init__(self, chunks: AsyncIterator[bytes], encoding: str = "", length: int | None = None) -> None:
        self._chunks = chunks
        self.length = length  # of the whole body, where the headers give it
        self.encoding = encoding  # how it was compressed on the way
        self.body = bytearray()
        self.complete = False

    async def read(self, at_least: float = math.inf) -> bytearray:
        while not self.complete and len(self.body) < at_least:
            chunk = await anext(self._chunks, None)
            self.complete = chunk is None
            self.body += chunk or b""
            if len(self.body) > MAX_REPLY_BYTES:
                raise bad_reply(f"it is larger than {format_size(MAX_REPLY_BYTES)}")
        return self.body


class Transport:
    """Connections to one checked base URL. httpx is imported at the first request: workers make none."""

    def __init__(self, base_url: str, token: Token | str | None) -> None:
        self.base_url = base_url
        self.token = Token(token) if isinstance(token, str) else token

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        import httpx

        return httpx.AsyncClient(
            headers={"User-Agent": f"k2tui/{__version__}", "Accept-Encoding": "gzip"},
            timeout=httpx.Timeout(SILENCE_TIMEOUT_S, connect=CONNECT_TIMEOUT_S),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=128, keepalive_expiry=30),
            verify=self.base_url.lower().startswith("https:"),  # loading certificates is slow
            trust_env=not is_loopback(self.base_url),  # a proxy would see a plain-text token
        )

    async def aclose(self) -> None:
        if "_http" in vars(self):
            await vars(self).pop("_http").aclose()

    async def request(
        self,
        method: str,
        path: str,
        permission: Permission,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytearray:
        async with self.open(method, path, permission, body, headers) as reply:
            return await reply.read()

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        permission: Permission,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[Reply]:
        """Yields a successful reply as it begins. Leaving before it is read hangs up."""
        import httpx

        sent = dict(headers or {})
        if self.token:
            sent["Authorization"] = f"Bearer {self.token.reveal()}"
        if body is not None:
            sent["Content-Type"] = "application/json"
        content = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        try:
            async with self._http.stream(
                method, self.base_url + path, content=content, headers=sent
            ) as response:
                encoding, length = (
                    response.headers.get(f"content-{name}", "") for name in ("encoding", "length")
                )
                reply = Reply(
                    response.aiter_bytes(), encoding, int(length) if length and not encoding else None
                )
                start = await reply.read(_LONGEST_REFUSAL if response.status_code >= 300 else 1024)
                if error := refusal(response.status_code, response.headers, start, permission, self._mask):
                    raise error
                yield reply
        except (httpx.RequestError, httpx.InvalidURL) as failure:
            raise self._unreachable(failure) from None

    def _mask(self, text: str) -> str:
        return self.token.mask(text) if self.token else text

    def _unreachable(self, failure: Exception) -> Unreachable:
        import httpx

        host = urlsplit(self.base_url).netloc
        kind = re.sub(r"(?<=.)(?=[A-Z])", " ", type(failure).__name__).lower()
        cause = printable(self._mask(str(failure))[:200]) or kind
        sent = not isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
        message = f"No whole reply came from {host}: {cause}" if sent else f"Cannot reach {host}: {cause}"
        error = Unreachable(message, "Check the network and the address, and try again.")
        error.sent = sent
        return error
