"""LangChain's own tests for chat models. test_langchain.py runs them, since they bring their own plugins and skips."""

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from ferrule.integrations.langchain import ChatFerrule
from tests.support.script import Calls
from tests.support.server import ScriptedServer


def obliging(request):
    """Calls the tool that it is told to, or the first, and otherwise talks."""
    body = request.body
    functions = [tool["function"] for tool in body.get("tools", ())]
    if not functions or request.results:
        return "Hello there, it is 3."
    chosen = body.get("tool_choice")
    function = next(
        (f for f in functions if isinstance(chosen, dict) and f["name"] == chosen["function"]["name"]), functions[0]
    )
    values = {"integer": 3, "string": body["messages"][-1]["content"]}
    members = function["parameters"]["properties"]
    return Calls(function["name"], {name: values.get(member.get("type"), "text") for name, member in members.items()})


class Served:
    chat_model_class = ChatFerrule
    model_override_value = "other"

    @pytest.fixture(autouse=True)
    def _served(self, monkeypatch):
        server = ScriptedServer().play(*[obliging] * 200)
        monkeypatch.setenv("COMPATIBLE_BASE_URL", server.url)
        yield
        server.close()

    @property
    def chat_model_params(self):
        return {"model": "compatible:scripted"}


class TestUnit(Served, ChatModelUnitTests):
    pass


class TestIntegration(Served, ChatModelIntegrationTests):
    pass
