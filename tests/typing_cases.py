"""For type checkers. A line that must be an error has a comment that says so, and they report any that is not."""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from dataclasses import dataclass
from typing import Any, Literal, assert_type

from ferrule import Agent, Chat, Run


@dataclass
class Shop:
    name: str


@dataclass
class Invoice:
    cents: int


typed = Agent("ollama:granite4", output=Invoice, context_type=Shop)
assert_type(typed, Agent[Shop, Invoice])
assert_type(typed.run("Hi", context=Shop("north")).output, Invoice)
assert_type(typed.replace(max_steps=3).chat(context=Shop("north")), Chat[Invoice])
assert_type(typed.chat().ask("Hi").output, Invoice)
assert_type(Agent("ollama:granite4", output=list[Invoice]).run("Hi").output, list[Invoice])
either: Agent[Any, Invoice | int] = Agent("ollama:granite4", output=Invoice | int)
Agent("ollama:granite4", max_step=3)  # type: ignore[call-overload]
Agent("ollama:granite4", output=Literal["yes", "no"])
typed.run("Hi", context="north")  # type: ignore[arg-type]
typed.chat(context=Invoice(1))  # type: ignore[arg-type]
print(typed.run("Hi").output.euros)  # type: ignore[attr-defined]

declared: Agent[Shop, Invoice] = Agent("ollama:granite4", output=Invoice, handoffs=[typed.replace(name="other")])
declared.run("Hi", context=3)  # type: ignore[arg-type]

bare: Agent = Agent("ollama:granite4")
assert_type(Agent("ollama:granite4").run("Hi", context=3).output, Any)


async def streamed() -> None:
    assert_type((await typed.arun("Hi")).output, Invoice)
    async for event in typed.astream("Hi"):
        if isinstance(event, Run):
            assert_type(event.output, Invoice)
