"""HTTP, over connections that are kept for reuse.

This uses httpcore2, the layer under httpx2. The client above it, and its pool, would nearly double a request's cost.
"""

from __future__ import annotations

import os
import ssl
import time
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import httpcore2

from ferrule.errors import FerruleError, NetworkError
from ferrule.runtime import Runtime

_CONNECT_SECONDS, _KEEP_ALIVE_SECONDS, _MOST_IDLE = 15, 60, 512
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_UNREACHABLE = (httpcore2.ConnectError, httpcore2.ConnectTimeout, httpcore2.ProxyError)
_FAILURES = (*_UNREACHABLE, httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.TimeoutException, ssl.SSLError)


class UnreachableError(NetworkError):
    """No connection could be made."""


@dataclass(slots=True)
class Response:
    status: int
    headers: Mapping[str, str]  # By names in lower case.
    chunks: AsyncIterator[bytes]


class _Kept(NamedTuple):
    origin: httpcore2.Origin
    stream: Any
    since: float

    def is_spoiled(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        return time.monotonic() - self.since > _KEEP_ALIVE_SECONDS or self.stream.get_extra_info("is_readable")


_Idle = dict[Any, _Kept]  # By connection, oldest first. A thread claims one by popping it.


@asynccontextmanager
async def exchange(
    method: str, address: str, headers: Mapping[str, str], body: bytes, timeout: float, runtime: Runtime
) -> AsyncIterator[Response]:
    """Send one request. `timeout` is how long the server may stay silent."""
    url, implied = _parse(address)
    waits = {"connect": min(timeout, _CONNECT_SECONDS), "read": timeout, "write": timeout}
    sent: dict[Any, Any] = {**implied, **headers, "content-length": str(len(body))}
    request = httpcore2.Request(method, url, headers=sent, content=body, extensions={"timeout": waits})
    idle, origin = _blocking_idle if runtime.blocking else await _idle_on_this_loop(), url.origin
    if not (connection := await _reusable(idle, origin, runtime)):
        await _make_room(idle, runtime)
        connection = _connection(url, runtime)
    response = None
    try:
        response = (
            connection.handle_request(request) if runtime.blocking else await connection.handle_async_request(request)
        )
        received = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}
        yield Response(
            response.status, received, _each(response.stream) if runtime.blocking else aiter(response.stream)
        )
    except _FAILURES as error:
        raise _network_error(error, timeout) from None
    finally:
        if response is not None:
            await _close(response, runtime)
        if response is not None and len(idle) < _MOST_IDLE and _is_idle(connection):
            idle[connection] = _Kept(origin, response.extensions["network_stream"], time.monotonic())
        else:
            await _close(connection, runtime)


async def _each(chunks: Any) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


async def _close(resource: Any, runtime: Runtime) -> None:
    if runtime.blocking:
        resource.close()
    else:
        await resource.aclose()


async def _reusable(idle: _Idle, origin: httpcore2.Origin, runtime: Runtime) -> Any:
    for connection, seen in reversed(idle.copy().items()):
        if seen.origin == origin and (kept := idle.pop(connection, None)):
            if not kept.is_spoiled():
                return connection
            await _close(connection, runtime)
    return None


async def _make_room(idle: _Idle, runtime: Runtime) -> None:
    """Close the oldest, or those to a server that is never asked again would stay open for good."""
    for connection, kept in idle.copy().items():
        if len(idle) < _MOST_IDLE and not kept.is_spoiled():
            return
        if idle.pop(connection, None):
            await _close(connection, runtime)


def _is_idle(connection: Any) -> bool:
    """One that goes through a proxy is a pool of one."""
    return any(each.is_available() for each in getattr(connection, "connections", [connection]))


def _network_error(error: Exception, timeout: float) -> NetworkError:
    if isinstance(error, _UNREACHABLE):
        return UnreachableError(f"cannot be reached ({str(error) or 'timed out'})")
    if isinstance(error, httpcore2.TimeoutException):
        return silence(timeout)
    return NetworkError(f"broke off the connection ({str(error) or type(error).__name__})")


def silence(timeout: float) -> NetworkError:
    return NetworkError(f"sent nothing for {timeout:.3g} s (a slow model may need a larger timeout=)")


@lru_cache(maxsize=256)
def _parse(address: str) -> tuple[httpcore2.URL, dict[str, str]]:
    """The URL, and the headers that it implies."""
    parts = urlsplit(address)
    target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/?&=:@+,;$!*'()")
    login, _, host = parts.netloc.rpartition("@")
    basic = {"authorization": f"Basic {b64encode(unquote(login).encode()).decode()}"} if login else {}
    url = httpcore2.URL(scheme=parts.scheme, host=parts.hostname or "", port=parts.port, target=target)
    return url, {"host": host, "accept-encoding": "identity", **basic}


def _connection(url: httpcore2.URL, runtime: Runtime) -> Any:
    tls = _tls() if url.scheme == b"https" else None
    if proxy := _proxy_for(url.scheme.decode(), url.host.decode()):
        return (httpcore2.ConnectionPool if runtime.blocking else httpcore2.AsyncConnectionPool)(tls, proxy)
    return (httpcore2.HTTPConnection if runtime.blocking else httpcore2.AsyncHTTPConnection)(url.origin, tls)


def _proxy_for(scheme: str, host: str) -> httpcore2.Proxy | None:
    if host in _LOOPBACK:  # A proxy cannot reach this machine's own servers.
        return None
    from urllib.request import getproxies, proxy_bypass

    named = getproxies().get(scheme) or getproxies().get("all")
    if not named or proxy_bypass(host):
        return None
    proxy = urlsplit(named if "://" in named else f"http://{named}")
    if proxy.scheme not in ("http", "https"):
        raise FerruleError(
            f"A {proxy.scheme} proxy is not supported. Set HTTPS_PROXY to an http:// one, or set NO_PROXY."
        )
    login = (unquote(proxy.username).encode(), unquote(proxy.password or "").encode()) if proxy.username else None
    return httpcore2.Proxy(f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}", login)


@cache
def _tls() -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()  # The system's certificates, or those of SSL_CERT_FILE.


_blocking_idle: _Idle = {}
_async_idle: dict[Any, tuple[_Idle, AsyncGenerator[None]]] = {}


async def _idle_on_this_loop() -> _Idle:
    import asyncio

    loop = asyncio.get_running_loop()
    if loop not in _async_idle:
        for other in [other for other in list(_async_idle) if other.is_closed()]:
            _async_idle.pop(other, None)
        idle: _Idle = {}
        _async_idle[loop] = idle, _close_with_loop(idle)
        await anext(_async_idle[loop][1])
    return _async_idle[loop][0]


async def _close_with_loop(idle: _Idle) -> AsyncGenerator[None]:
    """A loop closes its suspended generators as it shuts down, which is the only notice that it gives."""
    try:
        yield
    finally:
        for connection in list(idle):
            with suppress(RuntimeError):
                await connection.aclose()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blocking_idle.clear)
