"""The HTTP API, with the shop's own authentication."""

from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from ferrule import Approve, ChatBusyError, Deny, Model, NoSuchChatError, NotApproverError, ProviderError, Store
from support_desk.agents import make_triage
from support_desk.shop import Shop

STATUSES = {NoSuchChatError: 404, NotApproverError: 403, ChatBusyError: 409, ProviderError: 502}


def create_app(database: str, model: str | Model) -> FastAPI:
    shop, store = Shop(database), Store(database)
    triage = make_triage(model, shop, store)

    @asynccontextmanager
    async def lifespan(app):
        yield
        shop.close()
        store.close()

    app = FastAPI(title="Support desk", lifespan=lifespan)
    app.state.triage = triage
    for kind, status in STATUSES.items():
        app.add_exception_handler(kind, lambda _, error, status=status: JSONResponse({"detail": str(error)}, status))

    def signed_in(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        if not (name := shop.user_with(credentials.credentials)):
            raise HTTPException(401, "Send your token as `Authorization: Bearer TOKEN`.")
        return name

    User = Annotated[str, Depends(signed_in)]

    @app.post("/chats", status_code=201)
    def begin_chat(user: User):
        return {"id": store.create(owner=user)}

    @app.post("/chats/{id}/messages")
    def ask(id: str, text: Annotated[str, Body(embed=True, pattern=r"\S", max_length=10_000)], user: User):
        store.chat(id, owner=user)
        run = triage.chat(id, owner=user).ask(text)
        return {"status": run.status, "agent": run.agent, "text": run.text, "waiting": [c.name for c in run.pending]}

    @app.get("/chats/{id}/messages")
    def read_chat(id: str, user: User):
        spoken = (each for each in store.load(id, owner=user) if each.role != "tool" and not each.metadata.get("hint"))
        return [{"from": each.metadata.get("agent", user), "text": each.content} for each in spoken if each.content]

    @app.get("/approvals")
    def list_approvals(user: User):
        return store.pending(approver=user)

    @app.post("/chats/{id}/approvals/{call}")
    def decide(id: str, call: str, approve: Annotated[bool, Body(embed=True)], user: User):
        chat = triage.chat(id)
        if call not in [each.id for each in chat.pending]:
            raise HTTPException(404, "No such call is waiting.")
        # The name comes from the token. Ferrule refuses the decision unless the tool lists that name.
        run = chat.resume({call: Approve(by=user) if approve else Deny(by=user)})
        return [{"name": each.name, "outcome": each.result or each.error} for each in run.calls if each.approval]

    return app
