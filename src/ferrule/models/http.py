"""One HTTP exchange, through httpx2: on the caller's client, or on one that all models share."""

from __future__ import annotations

import os
import socket
import ssl
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache, lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, TypeAlias

import httpx2

from ferrule.errors import FerruleError, NetworkError
from ferrule.models.request import Request
from ferrule.runtime import ASYNCIO, BLOCKING, Runtime

Client: TypeAlias = httpx2.Client | httpx2.AsyncClient

_CONNECT_SECONDS, _MOST_REDIRECTS = 15, 5
_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=60)
# A proxy cannot reach this machine's own servers.
_LOOPBACK = ("all://localhost", "all://127.0.0.1", "all://[::1]")
_UNREACHABLE = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_HARMLESS = ("host", "content-type", "content-length", "user-agent", "accept", "accept-encoding")


class UnreachableError(NetworkError):
    """No connection could be made."""


def runtime_of(client: object) -> Runtime:
    """How the caller's client waits."""
    if not isinstance(client, Client):
        raise FerruleError(
            f"http_client= takes an httpx2.Client or an httpx2.AsyncClient, not {type(client).__name__}."
        )
    return BLOCKING if isinstance(client, httpx2.Client) else ASYNCIO


def proxy_settings() -> tuple[str, ...]:
    """A client reads these when it is made, so models share one only if they agree on them."""
    return tuple(f"{name}={value}" for name, value in os.environ.items() if name.lower().endswith("_proxy"))


async def shared_client(proxies: tuple[str, ...], runtime: Runtime) -> Client:
    clients = _blocking_clients if runtime.blocking else await _clients_of_this_loop()
    if proxies not in clients:
        options: dict[str, Any] = {"verify": _tls(), "limits": _POOL, "mounts": dict.fromkeys(_LOOPBACK)}
        # One tenant's cookies must not go with another's request.
        options["cookies"] = CookieJar(DefaultCookiePolicy(allowed_domains=()))
        try:
            client = httpx2.Client(**options) if runtime.blocking else httpx2.AsyncClient(**options)
        except (ValueError, httpx2.InvalidURL):  # Its own message would quote the proxy's password.
            raise FerruleError("A proxy variable must hold an http://, https:// or socks5:// address.") from None
        clients.setdefault(proxies, client)
    return clients[proxies]


@asynccontextmanager
async def exchange(
    client: Client, method: str, address: str, headers: Mapping[str, str], body: bytes, timeout: float, request: Request
) -> AsyncIterator[tuple[httpx2.Response, AsyncIterator[bytes]]]:
    """The response and its body's chunks. `timeout` is how long the server may stay silent."""
    url, login = _parse(address)
    waits = httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS))
    sent = client.build_request(method, url, headers={**login, **headers}, content=body, timeout=waits)
    options: dict[str, Any] = {"stream": True, "follow_redirects": False}
    try:
        for redirects in range(_MOST_REDIRECTS + 1):
            async with _sending(client, sent, options, request) as (response, chunks):
                # Other redirects would turn the request into a GET.
                onward = response.next_request if response.status_code in (307, 308) else None
                if onward is None or redirects == _MOST_REDIRECTS:
                    yield response, chunks
                    return
            # httpx2 would drop only Authorization, and most providers take their key in another header.
            if (onward.url.scheme, onward.url.netloc) != (url.scheme, url.netloc):
                onward.headers = httpx2.Headers([each for each in onward.headers.items() if each[0] in _HARMLESS])
                options["auth"] = None
            sent = onward
    except (httpx2.RequestError, ssl.SSLError) as error:
        request.raise_if_cancelled()
        raise _network_error(error, timeout) from None


@asynccontextmanager
async def _sending(
    client: Client, sent: httpx2.Request, options: dict[str, Any], request: Request
) -> AsyncIterator[tuple[httpx2.Response, AsyncIterator[bytes]]]:
    if isinstance(client, httpx2.AsyncClient):
        response = await client.send(sent, **options)
        try:
            yield response, response.aiter_bytes()
        finally:
            await response.aclose()
        return
    reading = [response := client.send(sent, **options)]
    request.stop.add_done_callback(lambda _: _wake(reading))
    try:
        yield response, _chunks(response, request)
    finally:
        reading.clear()
        response.close()


async def _chunks(response: httpx2.Response, request: Request) -> AsyncIterator[bytes]:
    for chunk in response.iter_bytes():
        request.raise_if_cancelled()
        yield chunk


def _wake(reading: list[httpx2.Response]) -> None:
    """Only closing its socket ends a thread's wait for bytes. It also tells the server to stop writing."""
    for response in reading[:1]:
        stream = response.extensions.get("network_stream")
        if stream and not response.is_closed and response.http_version == "HTTP/1.1":  # HTTP/2 shares its socket.
            with suppress(OSError, AttributeError):
                socket.socket.shutdown(stream.get_extra_info("socket"), socket.SHUT_RDWR)


def _network_error(error: Exception, timeout: float) -> NetworkError:
    if isinstance(error, _UNREACHABLE):
        return UnreachableError(f"cannot be reached ({str(error) or 'timed out'})")
    if isinstance(error, httpx2.TimeoutException):
        return silence(timeout)
    return NetworkError(f"broke off the connection ({str(error) or type(error).__name__})")


def silence(timeout: float) -> NetworkError:
    return NetworkError(f"sent nothing for {timeout:.3g} s (a slow model may need a larger timeout=)")


@lru_cache(maxsize=256)
def _parse(address: str) -> tuple[httpx2.URL, dict[str, str]]:
    """A login goes in a header, where it yields to a key, and stays out of the client's log."""
    url = httpx2.URL(address)
    login = b64encode(f"{url.username}:{url.password}".encode()).decode()
    return url.copy_with(username=None, password=None), {"authorization": f"Basic {login}"} if url.userinfo else {}


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()  # The system's certificates, or those of SSL_CERT_FILE.


_blocking_clients: dict[tuple[str, ...], Client] = {}
_async_clients: dict[Any, tuple[dict[tuple[str, ...], Any], AsyncGenerator[None]]] = {}


async def _clients_of_this_loop() -> dict[tuple[str, ...], Client]:
    import asyncio

    loop = asyncio.get_running_loop()
    if loop not in _async_clients:
        for other in [other for other in list(_async_clients) if other.is_closed()]:
            _async_clients.pop(other, None)
        clients: dict[tuple[str, ...], Any] = {}
        _async_clients[loop] = clients, _close_with_loop(clients)
        await anext(_async_clients[loop][1])
    return _async_clients[loop][0]


async def _close_with_loop(clients: dict[tuple[str, ...], httpx2.AsyncClient]) -> AsyncGenerator[None]:
    """A loop closes its suspended generators as it shuts down, which is the only notice that it gives."""
    try:
        yield
    finally:
        while clients:
            with suppress(RuntimeError):
                await clients.popitem()[1].aclose()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blocking_clients.clear)
