"""Routes for chats: their messages, approvals and events."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Response

from ferrule.errors import FerruleError
from ferrule.redaction import redact
from ferrule.runtime import ASYNCIO
from ferrule.server import shapes
from ferrule.server.bodies import Approvals, ExactRoute, Limit, NewChat, Offset, Owner, Question, TheDesk
from ferrule.server.desk import Live, outcome_of
from ferrule.server.feed import Numbered
from ferrule.server.replies import Json, dumps, event_stream
from ferrule.store.entries import Entry

router = APIRouter(prefix="/api/chats", tags=["chats"], route_class=ExactRoute)

_LONGEST_TITLE = 80


@router.get("")
def list_chats(desk: TheDesk, owner: Owner, limit: Limit = 100, offset: Offset = 0) -> Json:
    """The most recently used first."""
    return Json(list(map(shapes.of_summary, desk.store.chats(owner=owner, limit=limit, offset=offset))))


@router.post("", status_code=201)
def create_chat(desk: TheDesk, owner: Owner, body: NewChat | None = None) -> Json:
    title = " ".join(redact(body.title[:1000] if body else "").split())[:_LONGEST_TITLE]
    # A chat exists from its first entry, so it gets one that changes nothing.
    id = desk.store._create(None, owner, title, [Entry("", "", "compaction", time.time(), "{}")])
    return Json(shapes.of_summary(desk.store.chat(id)), 201)


@router.get("/{id}")
def get_chat(id: str, desk: TheDesk, owner: Owner) -> Json:
    """Its status, messages, audits, pending calls and usage."""
    return Json(desk.open(id, owner)[1])


@router.delete("/{id}", status_code=204)
async def delete_chat(id: str, desk: TheDesk, owner: Owner) -> None:
    await ASYNCIO.offload(partial(desk.store.delete, id, owner=owner))
    desk.forget(id)


@router.get("/{id}/messages")
def list_messages(id: str, desk: TheDesk, owner: Owner) -> Json:
    """Tool messages included, and whole."""
    return Json([shapes.of_message(message, whole=True) for message in desk.store.load(id, owner=owner)])


@router.post("/{id}/messages")
async def ask(id: str, body: Question, desk: TheDesk, owner: Owner) -> Response:
    """Starts a run. Gives the run when it has ended or, with `stream`, its events."""
    return await _answer(await desk.start(id, owner, body.opening(), body.agent), body.stream)


@router.get("/{id}/approvals")
def list_approvals(id: str, desk: TheDesk, owner: Owner) -> Json:
    """The calls that wait for a decision."""
    return Json(desk.open(id, owner)[1]["pending"])


@router.post("/{id}/approvals")
async def decide(id: str, body: Approvals, desk: TheDesk, owner: Owner) -> Response:
    """Goes on with a paused run, and answers as a message does."""
    return await _answer(await desk.start(id, owner, body.opening()), body.stream)


@router.post("/{id}/cancel", status_code=204)
async def cancel(id: str, desk: TheDesk, owner: Owner) -> None:
    """Returns once the chat's run, if it has one, has ended."""
    await desk.cancel(id, owner)


@router.get("/{id}/events")
async def follow(
    id: str, desk: TheDesk, owner: Owner, last_event_id: Annotated[str | None, Header()] = None
) -> Response:
    """Server-sent events: those after `Last-Event-ID`, or else a snapshot and the current run from its start."""
    await ASYNCIO.offload(partial(desk.store.chat, id, owner=owner))
    return event_stream(_as_sse(desk.follow(id, owner, last_event_id)))


async def _answer(live: Live, stream: bool) -> Response:
    if stream:
        return event_stream(_as_sse(live.feed.read()))
    await asyncio.wait([live.task])  # Unlike awaiting it, this leaves the run alone if the request is cancelled.
    if isinstance(outcome := outcome_of(live.task), FerruleError):
        raise outcome
    return Json(shapes.of_run(outcome))


async def _as_sse(batches: AsyncIterator[list[Numbered]]) -> AsyncIterator[str]:
    async for batch in batches:
        yield "".join(f"id: {id}\nevent: {event['type']}\ndata: {dumps(event)}\n\n" for id, event in batch) or ":\n\n"
