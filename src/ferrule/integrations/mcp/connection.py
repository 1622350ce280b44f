"""One server's connection, made when needed and made again when lost. All of it runs on one event loop."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

import httpx2
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from ferrule.errors import FerruleError
from ferrule.integrations.mcp.config import Address
from ferrule.redaction import redact, secrets_in

T = TypeVar("T")


class LostError(FerruleError):
    """The connection broke while a request was under way."""


class Connection:
    def __init__(self, address: Address, timeout: float) -> None:
        self.address, self.timeout = address, timeout
        self.secrets = [*secrets_in(address.env), *secrets_in(address.headers)]
        self.secrets += [value.rpartition(" ")[2] for value in self.secrets]  # The token after "Bearer".
        self._lock = asyncio.Lock()
        self._open: tuple[Client, asyncio.Task[None]] | None = None

    async def ask(self, request: Callable[[Client], Awaitable[T]], *, repeatable: bool) -> T:
        for may_repeat in (True, False):
            client, holder = await self._connected()
            try:
                return await request(client)
            except (ConnectionClosedError, SessionNotFoundError) as error:
                holder.cancel()
                await asyncio.wait([holder])
                if not (may_repeat and (repeatable or isinstance(error, SessionNotFoundError))):
                    break
            except MCPError as error:
                raise FerruleError(self._said("answered with an error", error)) from None
        raise LostError(f"The connection to the MCP server {self.address.name} was lost.")

    async def close(self) -> None:
        async with self._lock:
            if self._open:
                self._open[1].cancel()
                await asyncio.wait([self._open[1]])

    async def _connected(self) -> tuple[Client, "asyncio.Task[None]"]:
        async with self._lock:
            if self._open is None or self._open[1].done() or self._open[1].cancelling():
                ready: asyncio.Future[Any] = asyncio.Future()
                holder = asyncio.create_task(self._hold(ready))
                try:
                    await asyncio.wait([ready], timeout=self.timeout)
                finally:
                    if not ready.done():
                        holder.cancel()
                outcome = ready.result() if ready.done() else TimeoutError(f"no answer in {self.timeout:g} s")
                if isinstance(outcome, BaseException):
                    what = "address" if self.address.url else f"command ({self.address.command})"
                    raise FerruleError(f"{self._said('cannot be reached', outcome)} Check its {what}.")
                self._open = outcome, holder
            return self._open

    async def _hold(self, ready: "asyncio.Future[Any]") -> None:
        """The SDK's client must be entered and left by one task."""
        try:
            async with AsyncExitStack() as stack:
                ready.set_result(await stack.enter_async_context(Client(await self._transport(stack), cache=None)))
                try:
                    await asyncio.Future()
                except asyncio.CancelledError:  # Leave in good order, so that the server's process is ended.
                    return
        except Exception as error:
            if not ready.done():
                ready.set_result(error)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        address = self.address
        if address.command:
            given = StdioServerParameters(command=address.command, args=address.args, env=address.env, cwd=address.cwd)
            return stdio_client(given, sys.__stderr__ or sys.stderr)
        if address.is_sse:
            return sse_client(address.url, address.headers)
        patience = httpx2.Timeout(self.timeout, read=None)  # Each call has its own time-out.
        http = await stack.enter_async_context(httpx2.AsyncClient(headers=address.headers, timeout=patience))
        return streamable_http_client(address.url, http_client=http)

    def _said(self, what: str, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
        return redact(f"The MCP server {self.address.name} {what}: {reason}.", self.secrets)
