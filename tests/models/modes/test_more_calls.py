"""A model with no tool training, whose first reply covers only part of a list."""

import pytest

from ferrule import Agent, ArgumentDelta, ToolCall
from ferrule.models.dialects.table import HERMES
from tests.support.drivers import require_valid_history
from tests.support.script import Say


def look(what: str | float) -> str:
    """Look something up."""
    return "Found."


def looks(*values):
    return HERMES.write([ToolCall("", "look", {"what": value}) for value in values])


def asked_for(reply):
    return [call.arguments["what"] for call in reply.tool_calls]


@pytest.mark.parametrize(
    ("question", "values"),
    [
        ("Look at Oslo and Lima.", ["Oslo", "Lima"]),
        ("Look at Oslo, New York, or Lima.", ["Oslo", "New York", "Lima"]),
        ("Look at 'Oslo' and 'Lima'.", ["Oslo", "Lima"]),
        ("Look in Oslo first, then in Lima.", ["Oslo", "Lima"]),
        ("Look at gold, silver and tin.", ["gold", "silver", "tin"]),
        ("Look up 5, 50 and 500.", [5, 50, 500]),
        ("Look up 1,500 metres, then 2.5 metres.", [1500, 2.5]),
        ("Look up 5% and 7%.", [0.05, 0.07]),
    ],
)
def test_the_rest_of_a_list_gets_its_calls(server, served, question, values):
    model = served("llamacpp", looks(values[0]), looks(*values), tools=False).bind_tools([look])
    reply = model.generate(question)
    assert asked_for(reply) == values
    assert reply.usage.input_tokens == 20
    assert server.requests[1].body["logit_bias"] == [["\n", 6]]
    assert f"{{0,{len(values) - 1}}}" in server.requests[1].body["grammar"]


@pytest.mark.parametrize(
    ("question", "values"),
    [
        ("Look at Oslo and Lima.", ["Oslo", "Lima"]),
        ("Look at Oslo and Lima.", ["Oslo and Lima"]),
        ("Look at Paris, France.", ["Paris"]),
        ("Look at Oslo. And thanks.", ["Oslo"]),
        ("Look up 100 and mention invoice 42.", [100]),
        ("Look at gold and tell me.", ["gold"]),
        ("Look up my weight on Mars if it is 70 on Earth.", ["Mars"]),
        ("Look in Oslo, not in Lima.", ["Oslo"]),
        ("Don't look in Lima. Instead, look in Oslo.", ["Oslo"]),
        ("Look up Oslo and 42.", ["Oslo"]),
        ("Look up kettles, as Oslo and Lima asked.", ["kettles"]),
    ],
)
def test_nothing_more_is_asked_unless_a_list_was_left_unfinished(server, served, question, values):
    reply = served("llamacpp", looks(*values), tools=False).bind_tools([look]).generate(question)
    assert (asked_for(reply), len(server.requests)) == (values, 1)


@pytest.mark.parametrize(
    ("again", "kept"),
    [
        (looks("Oslo"), ["Oslo"]),
        (looks("Oslo", "Oslo", "Lima"), ["Oslo", "Lima"]),
        (looks("Oslo", "Lima", "Lima"), ["Oslo", "Lima"]),
        (looks("Oslo", "Chicago"), ["Oslo"]),
        (looks("Bern", "Lima"), ["Oslo", "Lima"]),
        (Say(looks("Oslo", "Lima and")[:-20], finish="length"), ["Oslo"]),
        ("I would rather not.", ["Oslo"]),
    ],
)
def test_the_first_calls_stand_and_only_whole_calls_on_the_list_join_them(served, again, kept):
    model = served("llamacpp", looks("Oslo"), again, tools=False).bind_tools([look])
    reply = model.generate("Look at Oslo, Lima and Bern.")
    assert (asked_for(reply), reply.finish_reason, reply.text) == (kept, "tool_calls", "")


@pytest.mark.parametrize(
    ("provider", "trained", "options"),
    [("llamacpp", True, {}), ("llamacpp", False, {"parallel_tool_calls": False}), ("ollama", False, {})],
)
def test_it_is_left_out_where_it_cannot_help(server, served, provider, trained, options):
    model = served(provider, looks("Oslo"), tools=trained, template="system <tool_call>").bind_tools([look], **options)
    assert (asked_for(model.generate("Look at Oslo and Lima.")), len(server.requests)) == (["Oslo"], 1)


def test_added_calls_stream_like_the_first(served):
    model = served("llamacpp", looks("Oslo"), looks("Oslo", "Lima"), tools=False).bind_tools([look])
    *deltas, _ = model.stream("Look at Oslo and Lima.")
    assert deltas == [ArgumentDelta(0, "look", '{"what": "Oslo"}'), ArgumentDelta(1, "look", '{"what": "Lima"}')]


def test_each_call_runs_once(served, drive):
    model = served("llamacpp", looks("Oslo"), looks("Oslo", "Lima"), "Both found.", tools=False)
    run = drive(Agent(model, [look]), "Look at Oslo and Lima.")
    assert (run.text, [call.arguments["what"] for call in run.calls]) == ("Both found.", ["Oslo", "Lima"])
    require_valid_history(run.messages)
