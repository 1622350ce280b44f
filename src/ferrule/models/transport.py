"""HTTP, over pooled connections."""

from __future__ import annotations

import os
import ssl
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import httpx2

from ferrule.errors import NetworkError
from ferrule.runtime import Runtime

_CONNECT_SECONDS = 15
_KEEP_ALIVE_SECONDS = 60
_MOST_IDLE_CLIENTS = 512
_LOOPBACK = ("127.0.0.1", "localhost", "::1")

_Idle = defaultdict[tuple[str, bytes], list[Any]]


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


@asynccontextmanager
async def exchange(
    method: str, address: str, headers: Mapping[str, str], body: bytes, timeout: float, runtime: Runtime
) -> AsyncIterator[Response]:
    """Send one request. `timeout` is how long the server may stay silent."""
    url = _parse(address)
    waits = {"connect": min(timeout, _CONNECT_SECONDS), "read": timeout, "write": timeout, "pool": timeout}
    request = httpx2.Request(method, url, headers=headers, content=body, extensions={"timeout": waits})
    idle = (_blocking_clients if runtime.blocking else await _clients_of_this_loop())[url.scheme, url.netloc]
    try:
        client = idle.pop()
    except IndexError:
        client = _new_client(url, runtime)
    response = None
    try:
        sent = client.send(request, stream=True)
        response = sent if runtime.blocking else await sent
        yield Response(response.status_code, response.headers, _chunks(response, runtime))
    except httpx2.RequestError as error:
        raise _network_error(error, timeout) from None
    finally:
        if response is not None:
            await _close(response, runtime)
        if len(idle) < _MOST_IDLE_CLIENTS:
            idle.append(client)
        else:
            await _close(client, runtime)


async def _chunks(response: httpx2.Response, runtime: Runtime) -> AsyncIterator[bytes]:
    if runtime.blocking:
        for chunk in response.iter_bytes():
            yield chunk
    else:
        async for chunk in response.aiter_bytes():
            yield chunk


async def _close(resource: Any, runtime: Runtime) -> None:
    if runtime.blocking:
        resource.close()
    else:
        await resource.aclose()


class UnreachableError(NetworkError):
    """No connection could be made."""


def _network_error(error: httpx2.RequestError, timeout: float) -> NetworkError:
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return UnreachableError(f"cannot be reached ({str(error) or 'timed out'})")
    if isinstance(error, httpx2.TimeoutException):
        return silence(timeout)
    return NetworkError(f"broke off the connection ({str(error) or type(error).__name__})")


def silence(timeout: float) -> NetworkError:
    return NetworkError(f"sent nothing for {timeout:.3g} s (a slow model may need a larger timeout=)")


@lru_cache(maxsize=256)
def _parse(address: str) -> httpx2.URL:
    return httpx2.URL(address)


def _new_client(url: httpx2.URL, runtime: Runtime) -> httpx2.Client | httpx2.AsyncClient:
    # One connection for each client: a shared pool searches all of its connections for every request.
    return (httpx2.Client if runtime.blocking else httpx2.AsyncClient)(
        verify=_tls(url.scheme),
        limits=httpx2.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS),
        trust_env=url.host not in _LOOPBACK,  # A proxy cannot reach this machine's own servers.
    )


@cache
def _tls(scheme: str) -> ssl.SSLContext:
    # Loading certificates is slow, and plain HTTP needs none. The empty context trusts nobody.
    return httpx2.create_ssl_context() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


_blocking_clients: _Idle = defaultdict(list)
_async_clients: dict[Any, tuple[_Idle, AsyncGenerator[None]]] = {}


async def _clients_of_this_loop() -> _Idle:
    import asyncio

    loop = asyncio.get_running_loop()
    if loop not in _async_clients:
        for other in [other for other in list(_async_clients) if other.is_closed()]:
            _async_clients.pop(other, None)
        idle: _Idle = defaultdict(list)
        _async_clients[loop] = idle, _close_with_loop(idle)
        await anext(_async_clients[loop][1])
    return _async_clients[loop][0]


async def _close_with_loop(idle: _Idle) -> AsyncGenerator[None]:
    """A loop closes its suspended generators as it shuts down, which is the only notice that it gives."""
    try:
        yield
    finally:
        for client in [client for clients in idle.values() for client in clients]:
            with suppress(RuntimeError):
                await client.aclose()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blocking_clients.clear)
