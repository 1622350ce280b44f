import asyncio
import sys

import pytest

from ferrule import (
    Agent,
    FerruleError,
    Model,
    ModelSettings,
    OverloadedError,
    Reply,
    TextDelta,
    ToolCall,
    Usage,
    register_provider,
)
from tests.support.runs import collect


def weather(city: str) -> str:
    return f"Rain in {city}"


class Parrot:
    def __init__(self, name="", settings=None):
        self.name, self.settings = name, settings

    def respond(self, request):
        last = request.messages[-1]
        if last.role == "user" and request.tools:
            return Reply(tool_calls=(ToolCall("one", "weather", {"city": last.content}),), usage=Usage(3, 1))
        for piece in last.content[:4], last.content[4:]:
            request.emit(TextDelta(piece))
        return Reply(last.content, usage=Usage(3, 1))


class AsyncParrot(Parrot):
    async def respond(self, request):
        await asyncio.sleep(0.001)
        return super().respond(request)


@pytest.mark.parametrize("backend", [Parrot, AsyncParrot])
def test_a_registered_backend_holds_a_conversation(backend, drive):
    register_provider("Parrot", backend)
    run = drive(Agent("parrot:grey", [weather]), "Oslo")
    assert (run.text, run.usage.total_tokens, run.usage.cost) == ("Rain in Oslo", 8, None)


@pytest.mark.parametrize("backend", [Parrot, AsyncParrot])
def test_it_streams(backend):
    model = Model("own:grey", backend=backend())
    for events in list(model.stream("Hello there")), collect(model.astream("Hello there")):
        assert [event.text for event in events] == ["Hell", "o there", "Hello there"]


def test_it_is_given_the_name_and_the_settings(monkeypatch):
    given = []
    monkeypatch.setenv("MY_CLOUD_API_KEY", "from-the-environment")
    register_provider("my-cloud", lambda *arguments: given.extend(arguments) or Parrot())
    Model("my-cloud:big:v2", temperature=0.5)
    name, settings = given
    assert isinstance(settings, ModelSettings)
    assert (name, settings.temperature, settings.api_key) == ("big:v2", 0.5, "from-the-environment")


def test_its_failures_are_retried_and_fall_back(server, drive):
    asked = []

    class Busy:
        def respond(self, request):
            asked.append(1)
            raise OverloadedError("busy", retry_after=0)

    server.play("Hello.")
    assert drive(Agent([Model("own:x", backend=Busy(), retries=1), server.model()]), "Hi").text == "Hello."
    assert len(asked) == 2


def test_one_without_tools_gets_them_in_the_prompt(drive):
    class Plain:
        supports_tools = False

        def respond(self, request):
            assert (request.tools, "weather" in str(request.messages)) == ((), True)
            call = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
            return Reply("Wet." if "Rain in Oslo" in request.messages[-1].content else call)

    assert drive(Agent(Model("own:x", backend=Plain()), [weather]), "Hi").text == "Wet."


def test_a_provider_with_a_known_api_needs_only_its_address(server, monkeypatch):
    monkeypatch.setenv("NEARBY_API_KEY", "nearby-key")
    register_provider("nearby", base_url=f"{server.url}/v1")
    server.play("Hello.")
    assert Model("nearby:any").generate("Hi").text == "Hello."
    assert server.requests[0].headers["authorization"] == "Bearer nearby-key"


def test_another_package_adds_a_prefix_through_an_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "birds-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: birds\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[ferrule.providers]\nmacaw = birds:Parrot\ndodo = birds:Dodo\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "birds", sys.modules[__name__])
    assert Model("macaw:blue").generate("Hello").text == "Hello"
    with pytest.raises(FerruleError, match="Cannot load the provider birds:Dodo"):
        Model("dodo:any")


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: register_provider("openai", Parrot), "one of Ferrule's own"),
        (lambda: register_provider("a:b", Parrot), "no colon"),
        (lambda: register_provider("empty"), "or a base_url"),
        (lambda: Model("own:x", backend=Parrot), "an object with a respond"),
        (lambda: Model("own:x", backend=type("Words", (), {"respond": lambda *_: "Hi"})()).generate("Hi"), "a Reply"),
    ],
)
def test_a_mistake_is_named(mistake, said):
    with pytest.raises(FerruleError, match=said):
        mistake()
