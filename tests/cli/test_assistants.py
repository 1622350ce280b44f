"""Approvers, guardrails, hand-offs and requests, at the command line."""

import json
import re

import pytest

from ferrule import Agent, Approve, Guardrail, Message, tool
from ferrule.testing import ScriptedModel
from tests.support.script import Calls

TOOLS = """
from ferrule import Registry, tool

def refund(amount: int) -> str:
    return f"refunded {amount}"

def _named(name, **options):
    return tool(lambda: name, name=name, **options)

registry = Registry([_named("stock")])

@registry.add
def price() -> int:
    return 1

single = _named("single")
TOOLS = [tool(refund, approval=True, approvers=["manager"]), single]
MORE = (single, registry, _named("more"))
SIZES = [1, 2]
_HIDDEN = [_named("hidden")]
"""


@pytest.fixture(autouse=True)
def _tools_file(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)


def test_lists_and_registries_in_a_file_are_found_once(ferrule):
    listed = json.loads(ferrule("tools", "tools.py", "--json").stdout)
    assert sorted(each["name"] for each in listed) == ["more", "price", "refund", "single", "stock"]


@pytest.mark.slow
def test_a_call_for_approvers_is_listed_and_never_offered(server, ferrule, at_server):
    server.play(Calls("refund", {"amount": 500}), Calls("price"), "Still waiting.")
    first = ferrule("run", "Refund", "-t", "tools.py", *at_server)
    assert (first.returncode, "refund(amount=500) waits for manager" in first.stderr) == (3, True)
    second = ferrule("chat", "-c", "-v", "-t", "tools.py", *at_server, input="y\n")
    assert (second.returncode, second.stdout) == (0, "Still waiting.\n")
    assert second.stderr.count("waits for manager") == 2
    assert re.search(r"ferrule.agent \[chat=\w+ run=\w+ call=\S+\]: 'price' succeeded", second.stderr)
    (call,) = json.loads(ferrule("pending", "--approver", "manager", "--json").stdout)
    assert (call["arguments"], call["approvers"]) == ({"amount": 500}, ["manager"])
    assert re.search(r"refund\(amount=500\) +manager", ferrule("pending").stdout)
    assert "Nothing waits for clerk" in ferrule("pending", "--approver", "clerk").stderr


class Forgetful:
    def wrap_model(self, request, call_next):
        if len(request.messages) > 4:
            request = request.replace(messages=[Message("user", "A summary")], instructions="Be brief.")
        return call_next(request)


@pytest.mark.slow
def test_the_log_shows_who_did_what_and_what_was_sent(ferrule, tmp_path):
    @tool(approval=True, approvers=["manager"])
    def refund(amount: int, password: str) -> str:
        """Gives money back."""
        return "done"

    script = [{"name": "refund", "arguments": {"amount": 500, "password": "hunter2"}}, "Refunded.", "Welcome."]
    billing = Agent(ScriptedModel(script), [refund], name="billing", instructions="Handle \x1b[2J[bold]bills.")
    chat = Agent(
        ScriptedModel([{"name": "transfer_to_billing"}]),
        name="triage",
        handoffs=[billing],
        guardrails=[Guardrail(input=lambda text: text.replace("4111", "[card]"), name="cards")],
        store=tmp_path / "chats.db",
    ).chat()
    (call,) = chat.ask("Refund 4111").pending
    chat.resume({call.id: Approve({"amount": 50, "password": "hunter3"}, by="manager")})

    tree = ferrule("log", "last", "--store", "chats.db").stdout
    for shown in ("guardrail cards on the input", "triage: transfer_to", "billing: refund(", "billing answered"):
        assert shown in tree
    assert re.search(r"approved by manager at [\d :-]+, changed amount from 500 to 50", tree)
    assert "hunter" not in tree

    Agent(billing.model, [refund], name="billing", middleware=[Forgetful()], store=tmp_path / "chats.db").chat(
        chat.id
    ).ask("Thanks")
    sent = ferrule("log", "--requests", "--chat", chat.id, "--store", "chats.db").stdout
    assert (sent.count("Gives money back."), sent.count("\n  instructions: Handle \\x1b[2J[bold]bills.")) == (1, 1)
    for shown in ("user: Refund [card]", "(3 messages as before)", "(5 messages no longer sent)", "user: A summary"):
        assert shown in sent
    assert "instructions (changed): Be brief." in sent
    assert "tool transfer_to_triage (removed)" in sent
    assert "hunter2" not in sent
    (request,) = json.loads(ferrule("log", "--requests", "--json", "--store", "chats.db").stdout)
    assert [message["content"] for message in request["messages"]] == ["A summary"]
    (tmp_path / "shown.txt").write_text(tree + sent)
