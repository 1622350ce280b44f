"""The three agents, with their tools, rules and guardrail."""

import re
from typing import Annotated

from pydantic import Field

from ferrule import Agent, Context, Guardrail, Model, Store, ToolError, tool
from support_desk.shop import Session, Shop

MANAGERS = ["manager-1"]
LARGEST_UNAPPROVED_CENTS = 5000
CARD_NUMBER = re.compile(r"(?<!\d)\d(?:[ .-]?\d){12,18}(?!\d)")


def mask_cards(text: str) -> str:
    return CARD_NUMBER.sub("[card number]", text)


def is_own_order(order_id: int, context: Context[Session]) -> bool | str:
    """The same words for another's order as for none, so that nobody learns which orders exist."""
    order = context.value.shop.order(order_id)
    return bool(order and order["customer"] == context.value.customer) or "this customer has no such order."


def is_large(order_id: int, cents: int, context: Context[Session]) -> bool:
    """Earlier refunds count, or a large one could be taken in small parts."""
    return context.value.shop.order(order_id)["refunded"] + cents > LARGEST_UNAPPROVED_CENTS


@tool(readonly=True, guard=is_own_order)
def look_up_order(order_id: int, context: Context[Session]) -> dict:
    """One of the customer's orders. Amounts are in cents."""
    return context.value.shop.order(order_id)


@tool(guard=is_own_order, approval=is_large, approvers=MANAGERS, approval_timeout=3 * 24 * 3600, sequential=True)
def refund(order_id: int, cents: Annotated[int, Field(gt=0)], context: Context[Session]) -> str:
    """Give the customer money back for an order."""
    if not context.value.shop.refund(order_id, cents):
        raise ToolError("That is more than is left to refund on this order.")
    return f"Refunded {cents} cents."


def make_triage(model: str | Model, shop: Shop, store: Store) -> Agent[Session, str]:
    billing = Agent(model, [look_up_order, refund], name="billing", instructions="You handle payments and refunds.")
    technical = Agent(model, [look_up_order], name="technical", instructions="You help with products that are faulty.")
    return Agent(
        model,
        name="triage",
        instructions="You greet the customer, and transfer them to the colleague who can help.",
        handoffs=[billing, technical],
        guardrails=[Guardrail(input=mask_cards, output=mask_cards, result=mask_cards)],
        store=store,
        # The chat's owner, and not whoever resumes it, so that a manager's decision runs on the customer's behalf.
        context_factory=lambda chat: Session(shop, chat.owner),
    )
