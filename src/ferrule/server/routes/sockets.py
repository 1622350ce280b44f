"""A chat over one WebSocket: the same events as the stream, and commands the other way."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from ferrule import exact_json
from ferrule.errors import FerruleError
from ferrule.runtime import ASYNCIO
from ferrule.server.bodies import Approvals, Manager, Owner, Question
from ferrule.server.event_log import Numbered
from ferrule.server.replies import dumps, error_body
from ferrule.server.run_manager import RunManager

router = APIRouter()

_COMMANDS = (
    'Send JSON: {"type": "message", "content": ...}, {"type": "approvals", "decisions": ...} or {"type": "cancel"}.'
)


@router.websocket("/api/chats/{id}/socket")
async def converse(socket: WebSocket, id: str, manager: Manager, owner: Owner, after: str | None = None) -> None:
    try:
        await ASYNCIO.offload(partial(manager.store.chat, id, owner=owner))
    except FerruleError:
        await socket.close(1008)
        return
    await socket.accept("ferrule" if "ferrule" in socket.scope.get("subprotocols", ()) else None)
    caught_up = asyncio.Event()
    telling = asyncio.create_task(_tell(socket, manager, id, owner, after, caught_up))
    try:
        await caught_up.wait()
        while (received := await socket.receive())["type"] == "websocket.receive":
            try:
                socket.app.state.rate.spend(owner or (socket.client and (socket.client.host,)))
                await _obey(received.get("text") or received.get("bytes") or "", manager, id, owner)
            except FerruleError as error:
                await socket.send_text(dumps(error_body(error)))
    except WebSocketDisconnect:
        pass
    finally:
        telling.cancel()


async def _obey(text: str | bytes, manager: RunManager, id: str, owner: str | None) -> None:
    try:
        fields = exact_json.loads(text)
        if (kind := fields.pop("type")) == "cancel":
            await manager.cancel(id, owner)
            return
        command = {"message": Question, "approvals": Approvals}[kind](**fields)
    except (ValidationError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise FerruleError(_COMMANDS) from None
    if isinstance(command, Question):
        await manager.ask(id, owner, command.opening(), command.agent)
    elif refusal := (await manager.decide(id, owner, command.made(owner))).refusal:
        raise refusal


async def _tell(
    socket: WebSocket, manager: RunManager, id: str, owner: str | None, after: str | None, caught_up: asyncio.Event
) -> None:
    async def send(batches: AsyncIterator[list[Numbered]]) -> None:
        async for batch in batches:
            caught_up.set()
            for event_id, event in batch:
                await socket.send_text(dumps(event | {"event_id": event_id}))

    with suppress(WebSocketDisconnect, FerruleError, RuntimeError):
        try:
            seen = manager.latest_event_log(id)
            await send(manager.follow(id, owner, after))
        finally:
            caught_up.set()
        while True:
            seen = await manager.next_event_log(id, seen)
            await send(seen.read())
