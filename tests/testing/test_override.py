import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import Agent, FerruleError, Message, as_context, tool
from ferrule.testing import Scenario, ScriptedModel, override


@pytest.fixture
def triage(server):
    """Its server has no script, so a request that reaches it fails the test."""

    class Routing:
        def wrap_model(self, request, call_next):
            return call_next(request.replace(model=server.model()))

    ledger = Agent(server.model(), [tool(lambda: 1 / 0, name="refund")], name="ledger", middleware=[Routing()])
    billing = Agent(server.model(), [ledger.as_tool()], name="billing")
    return Agent(server.model(), name="triage", handoffs=[billing])


SCRIPT = [
    {"name": "transfer_to_billing"},
    {"name": "ledger", "arguments": {"task": "Pay"}},
    {"name": "refund"},
    "Paid.",
    "Done.",
]


def test_it_reaches_every_hand_off_and_specialist(server, drive, triage):
    with override(triage, model=ScriptedModel(SCRIPT), tools={"refund": {"paid": True}}):
        run = drive(triage, "Go")
    assert (run.text, [call.result for call in run.calls[1:]]) == ("Done.", [{"paid": True}, "Paid."])
    server.play("Real.")
    assert drive(triage, "Go").text == "Real."


def test_each_agent_may_have_its_own_and_overrides_nest(server, triage):
    server.play(*[])
    models = {
        "triage": ScriptedModel(SCRIPT[:1]),
        "billing": ScriptedModel(SCRIPT[1::3]),
        "ledger": ScriptedModel(SCRIPT[2:4]),
    }
    with override(triage, model=models), override(triage, tools={"refund": {"paid": True}}):
        assert triage.replace(max_steps=9).run("Go").calls[1].result == {"paid": True}


def test_threads_do_not_see_each_others(triage):
    together = threading.Barrier(8, timeout=10)

    def paid(number):
        with override(triage, model=ScriptedModel(SCRIPT), tools={"refund": {"paid": number}}):
            together.wait()
            return triage.run("Go").calls[1].result["paid"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(paid, range(8))) == list(range(8))


@pytest.mark.parametrize("wrong", [{"tools": {"refnd": 1}}, {"model": {"biling": "ollama:x"}}])
def test_a_misspelt_name_is_refused(triage, wrong):
    with pytest.raises(FerruleError, match="Did you mean"), override(triage, **wrong):
        pass


def test_a_scripted_model_is_sent_what_a_real_one_is():
    model = ScriptedModel(["Done."])
    Agent(model, [as_context(tool(lambda: "Rain", name="weather", readonly=True))]).run("Go")
    assert any("Rain" in message.content for message in model.requests[0] if isinstance(message, Message))


def test_a_scripted_scenario_reaches_no_real_model_or_tool_through_a_hand_off(server):
    billing = Agent(server.model(), [tool(lambda: 1 / 0, name="refund")], name="billing")
    scenario = Scenario(
        agent=Agent(server.model(), name="triage", handoffs=[billing]),
        first_user_message="Refund me",
        use_real_llm=False,
        script=[{"name": "transfer_to_billing"}, {"name": "refund"}, "Done."],
        mock_function_outputs={"refund": {"paid": True}},
        checks=[{"called": "refund"}],
    )
    outcome = scenario.run()
    assert (outcome.status, outcome.calls[1].result, server.requests) == ("passed", {"paid": True}, [])
