"""Routes for agents and their tools."""

from dataclasses import dataclass

from fastapi import APIRouter

from ferrule.messages import Reply, ToolCall
from ferrule.models.request import CallNext, Request
from ferrule.runtime import ASYNCIO
from ferrule.server import schemas
from ferrule.server.bodies import ExactRoute, Manager, Name, Owner, Trial
from ferrule.server.replies import Json, RefusalError
from ferrule.tools.decisions import Approve, Deny

router = APIRouter(prefix="/api", tags=["tools"], route_class=ExactRoute)


@dataclass(frozen=True)
class _ByHand:
    """A middleware that makes one call, and never asks the model."""

    needs_event_loop = False
    call: ToolCall

    async def wrap_model(self, request: Request, call_next: CallNext) -> Reply:
        is_made = any(message.tool_calls for message in request.messages)
        return Reply("That call was made by hand.") if is_made else Reply(tool_calls=(self.call,))


@router.get("/agents")
def list_agents(manager: Manager) -> Json:
    return Json([{"name": name, "model": agent.model.spec} for name, agent in manager.agents.items()])


@router.get("/tools")
def list_tools(manager: Manager, agent: Name = None) -> Json:
    """All that the agent's policy allows."""
    return Json(list(map(schemas.of_tool, manager.agent(agent).tools)))


@router.post("/tools/{name:path}")
async def try_tool(name: str, body: Trial, manager: Manager, owner: Owner) -> Json:
    """One call by hand. It goes through the loop, so the policy and the journal treat it as a model's call."""
    agent = manager.agent(body.agent)
    if name not in [tool.name for tool in await ASYNCIO.offload(lambda: agent.tools)]:
        raise RefusalError(404, f"There is no tool {name!r:.80}.")
    manager.require_room()
    by_hand = _ByHand(ToolCall("", name, body.arguments))
    stepping = agent.replace(middleware=[by_hand, *agent.arguments["middleware"]], output=None, tool_choice="auto")
    chat = manager.chat(stepping, None, owner)
    run = await chat.aask(f"Try {name}")
    while run.pending:
        unapproved = Deny("It needs approval. Try it again with approve.")
        approvable = {call.id for call in run.pending if body.approve and call.state == "needs_approval"}
        run = await chat.aresume({call.id: Approve() if call.id in approvable else unapproved for call in run.pending})
    return Json(schemas.of_call(run.calls[-1]))
