import asyncio
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException
from langchain_core.tools import tool as langchain_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel

from ferrule import Agent, Context, Hooks, Policy, Registry, tool
from ferrule.integrations.langchain import ChatFerrule, from_langchain, to_langchain
from tests.support.script import Calls, calling

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_langchains_standard_tests_pass():
    pytest.importorskip("langchain_tests")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=line",
        "-c",
        os.devnull,
        "--noconftest",
        "-p",
        "no:cacheprovider",
    ]
    command += ["--asyncio-mode=auto", "--benchmark-disable", Path(__file__).with_name("langchain_standard.py")]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 40, done.stdout


@pytest.mark.parametrize("api", ["chat", "anthropic", "gemini"])
def test_the_example_graph_multiplies_and_remembers(server, api):
    example = runpy.run_path(ROOT / "examples" / "graph.py")
    graph, registry = example["graph"], Registry([example["multiply"]])
    config = {"configurable": {"thread_id": "1", "model": server.model(api), "registry": registry}}
    server.play(*[calling("Multiply", {"a": "6", "b": 7}, reasoning="Hm."), "It is 42."] * 2)
    assert graph.invoke({"messages": ["6 times 7?"]}, config)["messages"][-1].text == "It is 42."
    chunks = graph.stream({"messages": ["Again?"]}, config, stream_mode="messages")
    assert [chunk.text for chunk, _ in chunks if chunk.text] == ["42", "It i", "s 42."]
    assert [message.type for message in graph.get_state(config).values["messages"]] == ["human", "ai", "tool", "ai"] * 2
    assert server.requests[3].results == ["42", "42"]
    assert server.requests[3].raw.count(b"Hm.") == (0 if api == "gemini" else 2), "signed reasoning goes back"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_tool_node_keeps_policy_and_audit(asynchronous):
    def log_in(password: str, config: int, context: Context) -> str:
        return f"{context.value} {config}"

    heard = []
    registry = Registry([log_in, tool(lambda: 1 / 0, name="wipe"), tool(lambda: 1 / 0, name="pay", approval=True)])
    tools = to_langchain(registry, policy=Policy(deny=["wipe"]), hooks=Hooks(on_tool_result=heard.append))
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools)).add_edge(START, "tools").compile()
    wanted = [("log_in", {"password": "hunter22", "config": "3"}), ("log_in", {}), ("wipe", {}), ("pay", {})]
    state = {
        "messages": [
            AIMessage("", tool_calls=[{"id": str(at), "name": n, "args": a} for at, (n, a) in enumerate(wanted)])
        ]
    }
    config = {"configurable": {"context": "admin"}}
    _, done, *refused = (asyncio.run(graph.ainvoke(state, config)) if asynchronous else graph.invoke(state, config))[
        "messages"
    ]
    assert (done.content, done.artifact["arguments"]) == ("admin 3", {"password": "[redacted]", "config": 3})
    assert [message.status for message in refused] == ["error"] * 3
    assert "needs a person's decision" in refused[2].content
    assert len(heard) == 3
    with pytest.raises(ToolException, match="missing argument"):
        tools[0].invoke({})


def test_a_langchain_tool_serves_an_agent(server):
    @langchain_tool
    def halve(number: int) -> int:
        """Halve an even number."""
        if number % 2:
            raise ToolException("It is odd.")
        return number // 2

    server.play(Calls("halve", {"number": 3}), Calls("halve", {"number": "4"}), "2")
    run = Agent(server.model(), [from_langchain(halve)]).run("Go")
    assert [call.result or call.error for call in run.calls] == ["It is odd.", 2]


def test_structured_output(server):
    class Advice(BaseModel):
        coat: bool

    server.play(Calls("Advice", {"coat": "maybe"}), Calls("Advice", {"coat": True}))
    assert ChatFerrule(model=server.model()).with_structured_output(Advice).invoke("Coat?") == Advice(coat=True)
