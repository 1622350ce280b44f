"""Routes for chats: their messages, approvals and events."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Response

from ferrule.errors import FerruleError
from ferrule.redaction import redact
from ferrule.runtime import ASYNCIO
from ferrule.server import schemas
from ferrule.server.bodies import Approvals, ExactRoute, Limit, Manager, NewChat, Offset, Owner, Question
from ferrule.server.event_log import Numbered
from ferrule.server.replies import Json, dumps, event_stream
from ferrule.server.run_manager import Live, outcome_of

router = APIRouter(prefix="/api/chats", tags=["chats"], route_class=ExactRoute)

_LONGEST_TITLE = 80


@router.get("")
def list_chats(manager: Manager, owner: Owner, limit: Limit = 100, offset: Offset = 0) -> Json:
    """The most recently used first."""
    return Json(list(map(schemas.of_summary, manager.store.chats(owner=owner, limit=limit, offset=offset))))


@router.post("", status_code=201)
def create_chat(manager: Manager, owner: Owner, body: NewChat | None = None) -> Json:
    title = " ".join(redact(body.title[:1000] if body else "").split())[:_LONGEST_TITLE]
    id = manager.store.create(title=title, owner=owner)
    return Json(schemas.of_summary(manager.store.chat(id)), 201)


@router.get("/{id}")
def get_chat(id: str, manager: Manager, owner: Owner) -> Json:
    """Its status, messages, audits, pending calls and usage."""
    return Json(manager.open(id, owner)[1])


@router.delete("/{id}", status_code=204)
async def delete_chat(id: str, manager: Manager, owner: Owner) -> None:
    await ASYNCIO.offload(partial(manager.store.delete, id, owner=owner))
    manager.forget(id)


@router.get("/{id}/messages")
def list_messages(id: str, manager: Manager, owner: Owner) -> Json:
    """Tool messages included, and whole."""
    return Json([schemas.of_message(message, whole=True) for message in manager.store.load(id, owner=owner)])


@router.post("/{id}/messages")
async def ask(id: str, body: Question, manager: Manager, owner: Owner) -> Response:
    """Starts a run. Gives the run when it has ended or, with `stream`, its events."""
    return await _answer(await manager.start(id, owner, body.opening(), body.agent), body.stream)


@router.get("/{id}/approvals")
def list_approvals(id: str, manager: Manager, owner: Owner) -> Json:
    """The calls that wait for a decision."""
    return Json(manager.open(id, owner)[1]["pending"])


@router.post("/{id}/approvals")
async def decide(id: str, body: Approvals, manager: Manager, owner: Owner) -> Response:
    """Goes on with a paused run, and answers as a message does."""
    return await _answer(await manager.start(id, owner, body.opening()), body.stream)


@router.post("/{id}/cancel", status_code=204)
async def cancel(id: str, manager: Manager, owner: Owner) -> None:
    """Returns once the chat's run, if it has one, has ended."""
    await manager.cancel(id, owner)


@router.get("/{id}/events")
async def follow(
    id: str, manager: Manager, owner: Owner, last_event_id: Annotated[str | None, Header()] = None
) -> Response:
    """Server-sent events: those after `Last-Event-ID`, or else a snapshot and the current run from its start."""
    await ASYNCIO.offload(partial(manager.store.chat, id, owner=owner))
    return event_stream(_as_sse(manager.follow(id, owner, last_event_id)))


async def _answer(live: Live, stream: bool) -> Response:
    if stream:
        return event_stream(_as_sse(live.event_log.read()))
    await asyncio.wait([live.task])  # Unlike awaiting it, this leaves the run alone if the request is cancelled.
    if isinstance(outcome := outcome_of(live.task), FerruleError):
        raise outcome
    return Json(schemas.of_run(outcome))


async def _as_sse(batches: AsyncIterator[list[Numbered]]) -> AsyncIterator[str]:
    async for batch in batches:
        yield "".join(f"id: {id}\nevent: {event['type']}\ndata: {dumps(event)}\n\n" for id, event in batch) or ":\n\n"
