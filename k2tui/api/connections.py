"""The connections to one host, on httpx. Importing this is slow, so it waits for the first request."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from k2tui.errors import ConfigError, Unreachable
from k2tui.printable import printable

CONNECT_TIMEOUT_S = 10.0
SILENCE_TIMEOUT_S = 30.0

_LIMITS = httpx.Limits(keepalive_expiry=30)

# httpcore has no option for this. It would take a batch 64 kB at a time, which costs half as much again.
httpcore.AsyncHTTP11Connection.READ_NUM_BYTES = 1 << 20


class Connections:
    """Each connection is an httpx transport of its own, since httpx's pool takes time that grows with
    the square of its size for every request. A bare transport also follows no redirect and keeps no cookie.
    """

    def __init__(self, base_url: str, mask: Callable[[str], str], *, is_local: bool) -> None:
        self._base_url = base_url
        self._host = urlsplit(base_url).netloc
        self._mask = mask
        self._proxy = None if is_local else _proxy_for(self._host)  # plain http would show a proxy the token
        self._timeouts = httpx.Timeout(SILENCE_TIMEOUT_S, connect=CONNECT_TIMEOUT_S).as_dict()
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._all: set[httpx.AsyncHTTPTransport] = set()
        try:
            # Loading certificates is slow, and plain http has no use for them.
            self._tls = httpx.create_ssl_context(verify=base_url.lower().startswith("https:"))
        except OSError as error:
            message = f"The trusted certificates cannot be loaded: {error.strerror}."
            raise ConfigError(message, "Correct or unset SSL_CERT_FILE.") from None

    async def aclose(self) -> None:
        self._idle.clear()
        while self._all:
            await self._all.pop().aclose()

    @asynccontextmanager
    async def send(
        self, method: str, path: str, headers: Mapping[str, str], content: bytes | None
    ) -> AsyncIterator[tuple[httpx.Response, AsyncIterator[bytes]]]:
        """Yields a response as it begins, with its body as it was sent. Leaving before its end hangs up."""
        connection = self._idle.pop() if self._idle else self._connect()
        is_reusable = False
        try:
            with self._translated():
                url, options = self._base_url + path, {"timeout": self._timeouts}
                request = httpx.Request(method, url, headers=headers, content=content, extensions=options)
                response = await connection.handle_async_request(request)
            async with aclosing(response), aclosing(self._chunks(response)) as chunks:
                try:
                    yield response, chunks
                finally:
                    is_reusable = response.is_closed  # httpx closes it at the end of the body
        finally:
            if is_reusable:
                self._idle.append(connection)
            else:
                self._all.discard(connection)
                await connection.aclose()

    def _connect(self) -> httpx.AsyncHTTPTransport:
        try:
            connection = httpx.AsyncHTTPTransport(self._tls, limits=_LIMITS, proxy=self._proxy)
        except (ImportError, ValueError, httpx.InvalidURL):
            # The address is not quoted: it may hold a password.
            raise ConfigError(
                "The proxy in HTTPS_PROXY or ALL_PROXY cannot be used.",
                "Write it as http://host:port or, after installing httpx[socks], as socks5://host:port.",
            ) from None
        self._all.add(connection)
        return connection

    async def _chunks(self, response: httpx.Response) -> AsyncGenerator[bytes]:
        with self._translated():
            async for chunk in response.aiter_raw():
                yield chunk

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (httpx.RequestError, httpx.InvalidURL, OSError) as failure:  # httpx lets TLS errors through
            kind = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(failure).__name__).lower()
            cause = printable(self._mask(str(failure))[:200]) or kind
            sent = not isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
            what = "No whole reply came from" if sent else "Cannot reach"
            route = " through the proxy" if self._proxy else ""
            advice = "Check the network and the address, and try again."
            error = Unreachable(f"{what} {self._host}{route}: {cause}", advice)
            error.sent = sent
            raise error from None


def _proxy_for(host: str) -> str | None:
    if proxy_bypass(host):
        return None
    proxies = getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"
