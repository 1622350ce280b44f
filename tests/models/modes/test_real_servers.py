"""Each enforcer, against the server that it was written for."""

from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from ferrule import Agent
from tests.test_real_models import served, stock

pytestmark = pytest.mark.serial


class Item(BaseModel):
    code: Annotated[str, Field(pattern=r"^[A-Z]{2}-[0-9]{2}$")]
    size: Literal["small", "large"]


def order(item: Item, count: Annotated[int, Field(ge=10, le=20)]) -> str:
    """Order an item."""
    return "Ordered."


@pytest.mark.parametrize("provider", ["llamacpp", "ollama"])
def test_a_server_holds_a_call_to_its_schema_against_the_question(provider):
    model = served(provider, mode="constrained", max_tokens=120)
    reply = model.bind_tools([order], tool_choice="order", parallel_tool_calls=False).generate(
        "Order 500 huge hammers."
    )
    (call,) = reply.tool_calls
    assert 10 <= call.arguments["count"] <= 20
    assert Item(**call.arguments["item"])


@pytest.mark.parametrize(("provider", "mode"), [("ollama", "constrained"), ("llamacpp", "prompted")])
def test_a_model_calls_in_text_and_then_answers_in_words(provider, mode):
    run = Agent(served(provider, mode=mode, max_tokens=80), [stock], max_steps=3).run("How many hammers are in stock?")
    assert run.calls[0].success
    assert "417" in run.text
    assert "{" not in run.text
