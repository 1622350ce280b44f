import pytest

from ferrule import Agent, FerruleError, Policy, tool
from tests.support.script import Calls


def weather(city: str) -> str:
    return f"Rain in {city}"


def test_a_copy_changes_what_is_named_and_keeps_the_rest(server, tmp_path):
    policy, refund = Policy(deny=["refund"]), tool(lambda: None, name="refund")
    agent = Agent(server.model(), [refund], instructions="Be brief.", policy=policy, store=tmp_path / "chats.db")
    other = agent.replace(model=server.model("anthropic"), tools=[weather, refund])
    server.play(Calls("weather", {"city": "Oslo"}), "Wet.", "Hello.")
    assert other.run("Hi").calls[0].result == "Rain in Oslo"
    assert ([each.name for each in other.tools], other.store) == (["weather"], agent.store)
    assert "Be brief." in str(server.requests[0].body["system"])
    agent.run("Hi")
    assert (server.requests[2].path, agent.tools) == ("/v1/chat/completions", ())


def test_a_copy_without_the_policy_has_the_tools_that_it_denied(server):
    agent = Agent(server.model(), [weather], policy=Policy(deny=["weather"]))
    assert [each.name for each in agent.replace(policy=None).tools] == ["weather"]


def test_a_wrong_name_or_value_is_refused(server):
    with pytest.raises(FerruleError, match="instructions"):
        Agent(server.model()).replace(instruction="Be brief.")
    with pytest.raises(FerruleError, match="max_steps"):
        Agent(server.model()).replace(max_steps=0)


def test_one_run_takes_another_model(server, drive):
    agent = Agent(server.model())
    server.play("One.", "Two.")
    drive(agent, "Hi", model=server.model("anthropic"))
    drive(agent, "Hi")
    assert [request.path for request in server.requests] == ["/v1/messages", "/v1/chat/completions"]
