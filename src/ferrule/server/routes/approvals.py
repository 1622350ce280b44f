"""The route for an approver: what waits for them, in any chat."""

from fastapi import APIRouter

from ferrule.server import schemas
from ferrule.server.bodies import Limit, Manager, Offset, Owner
from ferrule.server.replies import Json

router = APIRouter(prefix="/api", tags=["approvals"])


@router.get("/approvals")
def list_waiting_calls(manager: Manager, asker: Owner, limit: Limit = 100, offset: Offset = 0) -> Json:
    """The calls whose approvers admit the asker, the oldest first. With no tokens, all that wait."""
    waiting = manager.approvers.waiting_for(asker, limit=limit, offset=offset)
    return Json([schemas.of_summary(call) | {"may_decide": bool(asker) or call.approvers is None} for call in waiting])
