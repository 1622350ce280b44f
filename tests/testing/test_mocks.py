import json
from datetime import date

import pytest

from ferrule import Agent, Approve, Context, FerruleError, Policy, Registry, tool
from ferrule.testing import ScriptedModel, tools_from_json, with_faults, with_mocks
from tests.support.apis import APIS
from tests.support.script import Calls

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Sky.", "parameters": SCHEMA}


def asking(*cities):
    return [*({"name": "weather", "arguments": {"city": city}} for city in cities), "ok"]


def outcomes(output, *cities):
    run = Agent(ScriptedModel(asking(*cities)), tools_from_json([WEATHER], {"weather": output})).run("Go")
    return [call.result or call.error for call in run.calls]


@pytest.mark.parametrize(
    "definitions",
    [
        {"functions": [WEATHER]},
        "\ufeff" + json.dumps({"functions": [WEATHER]}),
        [{"type": "function", "function": WEATHER}],
        {"tools": [{"type": "function", **WEATHER}]},
        [{"name": "weather", "description": "Sky.", "input_schema": SCHEMA}],
        {"result": {"tools": [{"name": "weather", "description": "Sky.", "inputSchema": SCHEMA}]}},
    ],
)
def test_each_kind_of_tool_list_gives_the_same_mock(definitions):
    (weather,) = tools_from_json(definitions)
    assert (weather.name, weather.description, weather.parameters) == ("weather", "Sky.", SCHEMA)
    assert weather(city="Oslo") == {
        "status": "success",
        "function": "weather",
        "result": "Mock response for weather",
        "received_arguments": {"city": "Oslo"},
    }


async def shouting(city):
    return city.upper()


@pytest.mark.parametrize(
    ("output", "results"),
    [
        ({"sky": "snow", "$id": 1}, [{"sky": "snow", "$id": 1}]),
        ("snow", [{"result": "snow"}]),
        ([1, 2], [{"result": [1, 2]}]),
        (None, [{"result": None}]),
        (shouting, [{"result": "A"}]),
        (KeyError("x"), ["weather failed: KeyError: 'x'"]),
        ({"$sequence": [{"$raise": "Busy."}, 1]}, ["Busy.", {"result": 1}, {"result": 1}]),
        (
            {"$cases": [{"when": {"city": "b"}, "then": 2}, {"then": {"$delay": 0, "$then": 3}}]},
            [{"result": 3}, {"result": 2}],
        ),
    ],
)
def test_a_mock_gives_its_output(output, results):
    assert outcomes(output, *"abc"[: len(results)]) == results


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: tools_from_json("{"), "not valid JSON"),
        (lambda: tools_from_json({"function": []}), "as a list"),
        (lambda: tools_from_json([{"type": "web_search"}]), "has no name"),
        (lambda: tools_from_json([{"name": "a", "paramters": SCHEMA}]), "Did you mean parameters"),
        (lambda: tools_from_json([WEATHER], {"wether": 1}), "Did you mean weather"),
        (lambda: tools_from_json([WEATHER], {"weather": {"$sequense": [1]}}), r"\$sequence"),
        (lambda: with_faults("ollama:x", "bad-jsn"), "Did you mean bad_json"),
        (lambda: Agent(ScriptedModel([])).run("Go"), "has 0 replies"),
        (lambda: Agent(ScriptedModel([{"nam": "x"}])).run("Go"), "name and arguments"),
    ],
)
def test_a_mistake_says_what_to_do(mistake, advice):
    with pytest.raises(FerruleError, match=advice):
        mistake()


@pytest.mark.parametrize("collection", [list, Registry])
def test_mocks_replace_some_of_a_real_agents_tools_and_keep_its_rules(collection):
    @tool(approval=True)
    def book(day: date, context: Context) -> str:
        raise AssertionError

    tools = [
        book,
        tool(lambda: "real", name="free"),
        tool(lambda: 1, name="slow", timeout=0.01),
        tool(lambda: 1, name="wipe"),
    ]
    step = [
        {"name": "book", "arguments": {"day": "2026-01-02"}},
        *({"name": name} for name in ("free", "slow", "wipe")),
    ]
    real = Agent(ScriptedModel([step, "ok"]), collection(tools), policy=Policy(deny=["wipe"]))
    agent = with_mocks(real, {"book": lambda day: day.year, "slow": {"$delay": 0.5}, "wipe": "gone"})
    paused = agent.run("Go")
    booked, free, slow, wipe = agent.resume(paused, {paused.pending[0].id: Approve()}).calls
    assert (booked.result, free.result, wipe.success) == ({"result": 2026}, "real", False)
    assert "timed out" in slow.error
    assert real.tools[0].function is book.function


def test_a_scripted_model_gets_through_every_fault(drive):
    model = ScriptedModel(asking("Oslo"))
    run = drive(Agent(with_faults(model), tools_from_json([WEATHER])), "Go")
    errors = [call.error for call in run.calls]
    assert (run.text, errors[3]) == ("ok", None)
    for error, said in zip(errors, ["not valid JSON", "no tool named 'weather_v2'", "connection broke"], strict=False):
        assert said in error


@pytest.mark.parametrize("api", APIS)
def test_faults_are_injected_on_any_api(server, api):
    server.play(*[Calls("weather", {"city": "Oslo"})] * 2, "ok")
    run = Agent(with_faults(server.model(api, retries=1), "rate_limit", "bad_json"), tools_from_json([WEATHER])).run(
        "Go"
    )
    assert [call.success for call in run.calls] == [False, True]
    with pytest.raises(FerruleError, match="429"):
        with_faults(server.model(api), "rate_limit").generate("Go")
