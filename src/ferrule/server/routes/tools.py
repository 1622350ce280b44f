"""Routes for agents and their tools."""

from dataclasses import replace

from fastapi import APIRouter

from ferrule.agent.approvals import Approve, Deny
from ferrule.agent.variation import varied
from ferrule.runtime import ASYNCIO
from ferrule.server import schemas
from ferrule.server.bodies import ExactRoute, Manager, Name, Owner, Trial
from ferrule.server.replies import Json, RefusalError
from ferrule.testing.scripted import ScriptedModel

router = APIRouter(prefix="/api", tags=["tools"], route_class=ExactRoute)


@router.get("/agents")
def list_agents(manager: Manager) -> Json:
    return Json([{"name": name, "model": agent.model.spec} for name, agent in manager.agents.items()])


@router.get("/tools")
def list_tools(manager: Manager, agent: Name = None) -> Json:
    """All that the agent's policy allows."""
    return Json(list(map(schemas.of_tool, manager.agent(agent).tools)))


@router.post("/tools/{name:path}")
async def try_tool(name: str, body: Trial, manager: Manager, owner: Owner) -> Json:
    """One call by hand. It goes through the loop, so it is checked, governed and journalled as a model's is."""
    agent = manager.agent(body.agent)
    if name not in [tool.name for tool in await ASYNCIO.offload(lambda: agent.tools)]:
        raise RefusalError(404, f"There is no tool {name!r:.80}.")
    manager.require_room()
    hand = ScriptedModel([{"name": name, "arguments": body.arguments}, "That call was made by hand."])
    rules = replace(agent._setup.rules, output=None, tool_choice="auto")
    chat = manager.chat(varied(agent, models=[hand], rules=rules), None, owner)
    run = await chat.aask(f"Try {name}")
    while run.pending:
        unapproved = Deny("It needs approval. Try it again with approve.")
        approvable = {call.id for call in run.pending if body.approve and call.state == "needs_approval"}
        run = await chat.aresume({call.id: Approve() if call.id in approvable else unapproved for call in run.pending})
    return Json(schemas.of_call(run.calls[-1]))
