"""In a stream, a read-only call starts while the model is still writing the next."""

import threading

import pytest

from ferrule import Agent, Budget, Context, OverloadedError, Policy, tool
from tests.support.apis import APIS
from tests.support.runs import RUN_METHODS, require_valid_history
from tests.support.script import Calls, Say, sse

both_ways = pytest.mark.parametrize("run_method", ["stream", "astream"])

TWO = Say(calls=[Calls("look", {"key": "1"}, "a"), Calls("note", {"text": "long"}, "b")])


class Held(list):
    """A stream's events, of which the last are held back until the tool has run or it is clear that it will not."""

    def __init__(self, body, ran, patience, ending=None):
        self.ran, self.patience, self.ending = ran, patience, ending
        self.head, marker, tail = body.rpartition(b"ong")
        self.tail, self.ran_early = marker + tail, None

    def __iter__(self):
        yield self.head
        self.ran_early = self.ran.wait(self.patience)
        yield self.ending or self.tail


@pytest.fixture
def play(server):
    def play(api="chat", patience=10, ending=None):
        def respond(request):
            response = APIS[api].respond(TWO, request, {})
            play.stream = response.body = Held(response.body, play.ran, patience, ending)
            return response

        server.play(respond, "Done.")
        return server.model(api)

    play.ran, play.keys = threading.Event(), []
    return play


def tools(play, **options):
    def look(key: int) -> int:
        play.keys.append(key)
        play.ran.set()
        return key

    return [tool(look, **{"readonly": True} | options), tool(lambda text: text, name="note")]


@both_ways
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "bedrock"])
def test_it_runs_early_and_only_once(server, play, run_method, api):
    run = RUN_METHODS[run_method](Agent(play(api), tools(play)), "Go")
    assert (play.stream.ran_early, play.keys) == (True, [1])
    assert [(call.id, call.result, len(call.repairs)) for call in run.calls] == [("a", 1, 1), ("b", "long", 0)]
    assert (run.calls[0].audit["id"], server.requests[1].results) == ("a", ["1", "long"])


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"readonly": False}, {}),
        ({"approval": True}, {}),
        ({"sequential": True}, {}),
        ({}, {"policy": Policy(deny=["look"])}),
        ({}, {"parallel_tool_calls": False}),
        ({}, {"hooks": {"on_tool_call": id}}),
    ],
)
def test_any_other_call_waits_for_the_whole_reply(play, options, settings):
    list(Agent(play(patience=0.1), tools(play, **options), **settings).stream("Go"))
    assert play.stream.ran_early is False


def test_a_tool_that_is_told_its_calls_id_waits_for_it(play):
    def look(key: int, context: Context) -> str:
        return context.call_id

    *_, run = Agent(play(patience=0.1), [tool(look, readonly=True), tools(play)[1]]).stream("Go")
    assert run.calls[0].result == "a"


@both_ways
def test_if_the_stream_fails_the_result_is_discarded_and_the_call_recorded(play, run_method, tmp_path):
    failing = b'"}}]}}]}\n\n' + sse([{"error": {"message": "down"}}])
    agent = Agent(play(ending=failing), tools(play), store=tmp_path / "chats.db")
    with pytest.raises(OverloadedError) as caught:
        RUN_METHODS[run_method](agent, "Go")
    (call,) = caught.value.run.calls
    assert (play.keys, call.name, call.result, "discarded" in call.error) == ([1], "look", None, True)
    assert [audit["tool_name"] for audit in agent.store.audits()] == ["look"]
    assert [message.role for message in agent.store.load(caught.value.run.chat_id)] == ["user"]


def test_a_run_that_ends_before_its_calls_still_accounts_for_the_early_one(play):
    *_, run = Agent(play(), tools(play), budget=Budget(tokens=1)).stream("Go")
    assert ["discarded" in call.error for call in run.calls] == [True, False, False]
    require_valid_history(run.messages)
