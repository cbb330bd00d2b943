"""Where a token goes and where it does not: addresses, TLS, proxies, errors and logs."""

import asyncio
import logging
import socket
import ssl
import traceback

import httpcore
import psutil
import pytest
import trustme

from k2tui import errors
from k2tui.api import AccountClient, RetryPolicy, StreamClient, checked_url, connections, transport
from k2tui.background import cancel_and_wait
from tests.api.conftest import ID, TOKEN, refused, saying

NO_ROWS = b'HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n{"result":[]}'


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context for 127.0.0.1, from an authority that SSL_CERT_FILE trusts."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@pytest.fixture
def remote(monkeypatch):
    """Has the test's own servers taken for distant ones, to which the proxy variables apply."""
    monkeypatch.setattr(transport, "is_loopback", lambda url: False)
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.delenv("ALL_PROXY")


@pytest.mark.parametrize(
    "url", ["https://k2.example", "HTTP://LocalHost:80/a/b", "http://127.8.0.1:65535", "http://[::1]:8080"]
)
def test_https_and_loopback_are_accepted_as_pasted(url):
    assert checked_url(f" {url}/\r\n", "endpoint") == url


@pytest.mark.parametrize(
    "host", ["k2.example", "192.0.2.1", "0.0.0.0", "localhost.example", "127.0.0.1.example", "[2001:db8::1]"]
)
def test_plain_http_is_refused_beyond_loopback(host):
    with pytest.raises(errors.UsageError, match="unencrypted"):
        StreamClient(ID, TOKEN, f"http://{host}")
    with pytest.raises(errors.UsageError, match="unencrypted"):
        AccountClient(TOKEN, f"http://{host}")


@pytest.mark.parametrize(
    "url",
    [
        *("", "k2.example", "ftp://k2.example", "https://", "https://a..example", "https://[:::]"),
        *("http://localhost@k2.example", r"http://localhost\@k2.example", "http://k2.example#@localhost"),
        *("https://k2.example?a", "https://k2.example:65536", "https://k2.example:0", "https://k2.exa\nmple"),
        *("http://localhoſt", f"https://{'a' * 64}.example", f"https://me:{TOKEN}@k2.example"),
    ],
)
def test_a_url_that_is_not_plainly_one_is_refused_and_not_quoted(url):
    with pytest.raises(errors.UsageError, match=r"^The endpoint is not a URL that k2tui can use\.\n"):
        StreamClient(ID, TOKEN, url)


@pytest.mark.parametrize("stream_id", ["x.example/#", "a" * 31, "g" * 32, f"{ID}.example", TOKEN])
def test_a_stream_id_cannot_choose_the_host(stream_id):
    with pytest.raises(errors.UsageError, match="stream id") as caught:
        StreamClient(stream_id, TOKEN)
    assert stream_id not in str(caught.value)


@pytest.mark.parametrize("token", ["", f"Bearer {TOKEN}", f"{TOKEN}\r\nX: y", f"{TOKEN}é"])
def test_a_token_that_cannot_be_a_header_is_refused_and_not_quoted(token):
    with pytest.raises(errors.UsageError, match="token") as caught:
        StreamClient(ID, token)
    assert TOKEN not in str(caught.value)


async def test_a_pasted_token_works_and_stays_out_of_the_log(k2, connect, caplog):
    caplog.set_level(logging.DEBUG)
    assert await connect(f" {k2.token}\r\n").subscriptions() == []
    assert k2.token not in caplog.text


@pytest.mark.parametrize("before", [0, 490])
async def test_a_token_quoted_by_k2_is_masked_even_where_the_message_is_cut(k2, connect, before):
    k2.script("list_subscriptions", refused(401, 10209, "x" * before + TOKEN))
    with pytest.raises(errors.AccessDenied, match=r"\*\*\*") as caught:
        await connect(TOKEN).subscriptions()
    assert TOKEN[:6] not in repr(caught.value) + str(caught.value)


async def test_a_token_echoed_by_a_broken_server_is_masked(listen, connect):
    port, _ = await listen(saying(f"Bearer {TOKEN}\r\n\r\n".encode()))
    with pytest.raises(errors.Unreachable, match=r"Bearer \*\*\*") as caught:
        await connect(TOKEN, f"http://127.0.0.1:{port}").subscriptions()
    assert TOKEN not in "".join(traceback.format_exception(caught.value))


async def test_a_refused_connection_has_certainly_stored_nothing(connect):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(errors.Unreachable, match=r"Cannot reach 127\.0\.0\.1") as caught:
            await connect(endpoint=f"http://127.0.0.1:{deaf.getsockname()[1]}").produce("a")
    assert not caught.value.may_have_acted


async def keep_answering(reader, writer):
    while True:
        writer.write(NO_ROWS)
        await reader.readuntil(b"\r\n\r\n")


async def test_connections_are_kept_for_the_next_request(listen, connect):
    port, first_requests = await listen(keep_answering)
    client = connect(endpoint=f"http://127.0.0.1:{port}")
    for _ in range(3):
        await asyncio.gather(*(client.subscriptions() for _ in range(4)))
    assert len(first_requests) == 4


def sockets_to(port):
    return [each for each in psutil.Process().net_connections() if each.raddr and each.raddr.port == port]


async def test_a_request_that_overlaps_the_close_leaves_no_connection_open(listen, connect):
    port, _ = await listen(keep_answering)
    for turns in range(1, 20):
        client = connect(endpoint=f"http://127.0.0.1:{port}")
        request = asyncio.create_task(client.subscriptions())
        for _ in range(turns):
            await asyncio.sleep(0)
        await client.aclose()
        assert await request == []
        assert sockets_to(port) == []


async def test_a_close_that_is_cancelled_still_closes_every_connection(listen, connect):
    port, _ = await listen(keep_answering)
    client = connect(endpoint=f"http://127.0.0.1:{port}")
    await asyncio.gather(*(client.subscriptions() for _ in range(4)))
    assert len(sockets_to(port)) == 4
    closing = asyncio.create_task(client.aclose())
    await asyncio.sleep(0)
    await cancel_and_wait(closing)
    assert sockets_to(port) == []


async def test_the_token_goes_only_to_a_server_with_a_trusted_certificate(listen, connect, tls, monkeypatch):
    port, heads = await listen(saying(NO_ROWS), tls)
    assert await connect(TOKEN, f"https://127.0.0.1:{port}").subscriptions() == []
    with pytest.raises(errors.Unreachable, match="mismatch"):
        await connect(TOKEN, f"https://localhost:{port}").subscriptions()
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(errors.Unreachable, match=r"(?s)certificate verify failed.*SSL_CERT_FILE"):
        await connect(TOKEN, f"HTTPS://127.0.0.1:{port}").subscriptions()
    (head,) = heads
    assert f"\r\nAuthorization: Bearer {TOKEN}\r\n".encode() in head


async def test_an_authority_in_the_systems_store_is_trusted(listen, connect, tls, monkeypatch, tmp_path):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setattr(  # where OpenSSL looks is compiled in, and a test cannot write there
        ssl.SSLContext,
        "set_default_verify_paths",
        lambda self: self.load_verify_locations(tmp_path / "ca.pem"),
    )
    connections._tls_context.cache_clear()
    port, _ = await listen(saying(NO_ROWS), tls)
    assert await connect(TOKEN, f"https://127.0.0.1:{port}").subscriptions() == []


async def test_after_the_network_changes_a_delete_goes_on_a_new_connection(
    k2, client, orders, billing, monkeypatch
):
    await asyncio.gather(*(client.subscriptions() for _ in range(10)))
    monkeypatch.setattr(connections, "IDLE_DOUBT_S", 0.05)
    k2.silence()
    await client.delete_subscription(billing)
    assert orders.names() == []


async def test_a_time_out_can_be_told_from_other_failures(k2, client, billing, monkeypatch):
    once = client.with_retry(RetryPolicy(attempts=1))
    k2.script("consume", "dropped", "silent")
    for timed_out in (False, True):
        with pytest.raises(errors.Unreachable) as caught:
            await once.consume(billing, "w")
        assert caught.value.timed_out is timed_out
        monkeypatch.setattr(connections, "SILENCE_TIMEOUT_S", 0.05)


async def test_httpcore_is_left_as_the_application_has_it(client):
    await client.subscriptions()
    assert httpcore.AsyncHTTP11Connection.READ_NUM_BYTES == 64 * 1024


async def test_a_tls_error_in_the_reply_is_a_network_error(listen, connect, tls):
    async def garble(reader, writer):
        with writer.get_extra_info("socket").dup() as beneath:
            beneath.send(b"\x17\x03\x03\x00\x20" + bytes(32))
        await reader.read()

    port, _ = await listen(garble, tls)
    with pytest.raises(errors.Unreachable, match=r"No whole reply.*SSL"):
        await connect(endpoint=f"https://127.0.0.1:{port}").subscriptions()


async def test_a_missing_certificate_file_is_named(k2, connect, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    with pytest.raises(errors.ConfigError, match="SSL_CERT_FILE"):
        await connect(endpoint=k2.url.replace("http", "https")).subscriptions()


async def test_no_proxy_sees_a_loopback_request(listen, client, monkeypatch):
    port, heads = await listen(saying(NO_ROWS))
    monkeypatch.delenv("NO_PROXY")
    for name in ("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
    await client.subscriptions()
    assert heads == []


@pytest.mark.parametrize(("name", "scheme"), [("HTTPS_PROXY", "http://"), ("all_proxy", "")])
async def test_a_proxy_is_a_tunnel_that_cannot_see_the_token(
    listen, connect, tls, remote, monkeypatch, name, scheme
):
    async def tunnel(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(tls)
        inside.append(await reader.readuntil(b"\r\n\r\n"))
        await saying(NO_ROWS)(reader, writer)

    inside = []
    (proxy, seen), (port, direct) = await listen(tunnel), await listen(saying(NO_ROWS), tls)
    monkeypatch.setenv(name, f"{scheme}127.0.0.1:{proxy}")
    await connect(TOKEN, f"https://127.0.0.1:{port}").subscriptions()
    assert seen[0].startswith(b"CONNECT 127.0.0.1:%d " % port)
    assert (TOKEN.encode() in seen[0], TOKEN.encode() in inside[0], direct) == (False, True, [])
    monkeypatch.setenv("NO_PROXY", "k2.example, 127.0.0.1")
    await connect(TOKEN, f"https://127.0.0.1:{port}").subscriptions()
    assert (len(seen), len(direct)) == (1, 1)


async def test_a_proxy_that_refuses_is_named(listen, connect, tls, remote, monkeypatch):
    port, _ = await listen(saying(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
    with pytest.raises(errors.Unreachable, match="through the proxy: 407"):
        await connect(endpoint=f"https://127.0.0.1:{port}").produce("a")


@pytest.mark.parametrize("proxy", ["socks://me:pa55@127.0.0.1", "http://me:pa55@127.0.0.1:port"])
async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(
    k2, connect, tls, remote, monkeypatch, proxy
):
    monkeypatch.setenv("ALL_PROXY", proxy)
    with pytest.raises(errors.ConfigError, match="ALL_PROXY") as caught:
        await connect(endpoint=k2.url.replace("http", "https")).subscriptions()
    assert "pa55" not in "".join(traceback.format_exception(caught.value))
