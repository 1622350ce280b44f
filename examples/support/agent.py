"""A support desk that can look up an order and refund it. Test it with: ferrule test examples/support"""

from ferrule import Agent, ToolError, tool

ORDERS = {"A17": {"item": "kettle", "price": 40, "status": "delivered"}}


@tool(readonly=True)
def look_up_order(order_id: str) -> dict:
    """Find an order's item, price and status."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


@tool(approval=True)
def refund_order(order_id: str) -> str:
    """Give the customer their money back for an order."""
    raise ToolError("This example has no payment service. Its scenarios mock this tool.")


agent = Agent("ollama:granite4", [look_up_order, refund_order], instructions="You are a support desk. Be brief.")
