"""The connections to one host, on httpx. Importing this is slow, so it waits for the first request."""

import os
import re
import ssl
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from functools import cache, partial
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from k2tui.errors import ConfigError, Unreachable
from k2tui.files import connection_limit
from k2tui.model import MAX_STREAMS
from k2tui.printable import printable

CONNECT_TIMEOUT_S = 10.0
SILENCE_TIMEOUT_S = 30.0
IDLE_DOUBT_S = 1.5  # how long an urgent request waits on a connection that may have died while idle

_LIMITS = httpx.Limits(keepalive_expiry=30)
_READ_BYTES = 1 << 20
_UNTRUSTED_ADVICE = (
    "The certificate that was shown for {host} is not trusted here. If a private authority issued it, "
    "add that to the system's store, or set SSL_CERT_FILE to its PEM file."
)


class Connections:
    """A pool in which each connection is an httpx transport of its own.

    httpx's pool takes time that grows with the square of its size for every request. A bare transport
    also follows no redirect and keeps no cookie.
    """

    def __init__(self, base_url: str, mask: Callable[[str], str], *, is_local: bool) -> None:
        self._base_url = base_url
        self._host = urlsplit(base_url).netloc
        self._mask = mask
        self._proxy: str | None = None
        if not is_local:  # plain http would show a proxy the token
            self._proxy = _proxy_for(self._host)
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._most_idle = max(connection_limit() // MAX_STREAMS, 1)  # each stream has a pool of its own
        self._is_closed = False
        if base_url.lower().startswith("https:"):
            self._tls = _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        else:  # loading certificates is slow, and plain http has no use for them
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    async def aclose(self) -> None:
        """Closes the idle connections. A request that is still under way closes its own as it ends."""
        self._is_closed = True
        await self._close_idle()

    @asynccontextmanager
    async def send(
        self, method: str, path: str, headers: Mapping[str, str], content: bytes | None, *, urgent: bool
    ) -> AsyncIterator[tuple[httpx.Response, AsyncIterator[bytes]]]:
        """Yields a response as it begins, with its body as it was sent. Leaving before its end hangs up."""
        silence_s = IDLE_DOUBT_S if urgent and self._idle else SILENCE_TIMEOUT_S
        options = {"timeout": httpx.Timeout(silence_s, connect=CONNECT_TIMEOUT_S).as_dict()}
        connection = self._idle.pop() if self._idle else self._connect()
        is_reusable = False
        try:
            with self._translated():
                url = self._base_url + path
                request = httpx.Request(method, url, headers=headers, content=content, extensions=options)
                response = await connection.handle_async_request(request)
            stream = response.extensions["network_stream"]
            stream.read = partial(_read_plenty, stream)
            async with aclosing(response), aclosing(self._chunks(response)) as chunks:
                try:
                    yield response, chunks
                finally:
                    is_reusable = response.is_closed  # httpx closes it at the end of the body
        except Unreachable:
            # After a change of network the idle connections are dead too, and each would cost a try.
            if not is_reusable:
                await self._close_idle()
            raise
        finally:
            if is_reusable and not self._is_closed and len(self._idle) < self._most_idle:
                self._idle.append(connection)
            else:
                await connection.aclose()

    async def _close_idle(self) -> None:
        async with AsyncExitStack() as closing:  # unlike a loop, it closes the rest after a cancellation
            while self._idle:
                closing.push_async_callback(self._idle.pop().aclose)

    def _connect(self) -> httpx.AsyncHTTPTransport:
        try:
            return httpx.AsyncHTTPTransport(self._tls, limits=_LIMITS, proxy=self._proxy)
        except (ImportError, ValueError, httpx.InvalidURL):
            # The address is not quoted: it may hold a password.
            raise ConfigError(
                "The proxy in HTTPS_PROXY or ALL_PROXY cannot be used.",
                "Write it as http://host:port or, after installing httpx[socks], as socks5://host:port.",
            ) from None

    async def _chunks(self, response: httpx.Response) -> AsyncGenerator[bytes]:
        with self._translated():
            async for chunk in response.aiter_raw():
                yield chunk

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """Raises httpx's and the system's network errors as `Unreachable`."""
        try:
            yield
        except (httpx.RequestError, httpx.InvalidURL, OSError) as failure:  # httpx lets TLS errors through
            kind = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(failure).__name__).lower()
            cause = printable(self._mask(str(failure))[:200]) or kind
            sent = not isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
            what = "No whole reply came from" if sent else "Cannot reach"
            route = " through the proxy" if self._proxy else ""
            advice = "Check the network and the address, and try again."
            if not sent and "certificate" in cause.lower():
                advice = _UNTRUSTED_ADVICE.format(host=self._host)
            error = Unreachable(f"{what} {self._host}{route}: {cause}", advice)
            error.sent = sent
            error.timed_out = isinstance(failure, httpx.TimeoutException)
            raise error from None


async def _read_plenty(
    stream: httpcore.AsyncNetworkStream, max_bytes: int, timeout: float | None = None
) -> bytes:
    """Replaces `read` on our own connections. httpcore's 64 kB at a time makes a batch cost 50% more."""
    return await type(stream).read(stream, _READ_BYTES, timeout)


@cache
def _tls_context(cert_file: str | None, cert_folder: str | None) -> ssl.SSLContext:
    """Returns a context that trusts the system's store, and the given certificates or else httpx's."""
    try:
        if sys.platform in ("darwin", "win32"):
            import truststore

            context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if cert_file or cert_folder:
                context.load_verify_locations(cert_file or None, cert_folder or None)
        else:
            # Here truststore would load the store anew for each connection, at 25 ms a time.
            context = httpx.create_ssl_context()
            context.load_default_certs()
    except OSError as error:
        message = f"The trusted certificates cannot be loaded: {error.strerror}."
        raise ConfigError(message, "Correct or unset SSL_CERT_FILE.") from None
    return context


def _proxy_for(host: str) -> str | None:
    if proxy_bypass(host):
        return None
    proxies = getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy
