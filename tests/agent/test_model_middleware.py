import asyncio
import threading
from contextvars import ContextVar
from dataclasses import FrozenInstanceError, replace

import pytest

from ferrule import Agent, FerruleError, Limits, ProviderError, Reply, Request, TextDelta, ToolCall, tool
from tests.support.middleware import STYLES, passing
from tests.support.runs import collect, require_valid_history
from tests.support.script import Calls, Say, failure


def weather(city: str) -> str:
    return f"Rain in {city}"


def test_the_first_is_outermost_whatever_the_mix_of_styles(server, drive):
    order = []

    def noting(name):
        def behaviour(request):
            order.append(f"{name} in")
            reply = yield request.replace(instructions=request.instructions + name)
            order.append(f"{name} out")
            return replace(reply, text=reply.text + name)

        return behaviour

    styles = ["def", "async def", "async def", "def"]
    middleware = [STYLES[each]("wrap_model", noting(name)) for each, name in zip(styles, "abcd", strict=True)]
    server.play("Hello ")
    assert drive(Agent(server.model(), middleware=middleware), "Hi").text == "Hello dcba"
    assert order == ["a in", "b in", "c in", "d in", "d out", "c out", "b out", "a out"]
    assert server.requests[0].body["messages"][0]["content"] == "abcd"


def test_a_request_holds_the_step_and_is_frozen(server, drive, style):
    seen = []
    server.play(Calls("weather", {"city": "Oslo"}), "Wet.")
    model = server.model()
    noting = style("wrap_model", lambda request: seen.append(request) or passing(request))
    drive(Agent(model, [weather], instructions="Be brief.", middleware=[noting]), "Oslo?", context="north")
    assert [len(request.messages) for request in seen] == [1, 3]
    last = seen[1]
    assert isinstance(last, Request)
    assert (last.instructions, last.tools[0].name, last.model, last.context) == ("Be brief.", "weather", model, "north")
    with pytest.raises(FrozenInstanceError):
        last.instructions = "Be long."
    with pytest.raises(FerruleError, match="prompt"):
        last.replace(prompt="Hi")


def test_it_answers_without_asking_and_its_calls_run(server, drive, style):
    def answering(request):
        yield from ()
        last = request.messages[-1]
        if len(request.messages) < 5:
            return Reply(tool_calls=(ToolCall("same", "weather", {"city": f"Oslo {len(request.messages)}"}),))
        return Reply(last.content)

    run = drive(Agent(server.model(), [weather], middleware=[style("wrap_model", answering)]), "Hi")
    assert (run.text, server.requests, run.usage.total_tokens) == ("Rain in Oslo 3", [], 0)
    require_valid_history(run.messages)


def test_it_asks_again_and_both_requests_are_paid_for(server, drive, style):
    def insisting(request):
        reply = yield request
        return (
            yield request.replace(messages=[*request.messages, reply.message, {"role": "user", "content": "Sure?"}])
        )

    server.play("Maybe.", "Yes.")
    run = drive(Agent(server.model(), middleware=[style("wrap_model", insisting)]), "Hi")
    assert [message.content for message in run.messages] == ["Hi", "Yes."]
    assert run.usage.total_tokens == 30
    assert [each["content"] for each in server.requests[1].body["messages"]] == ["Hi", "Maybe.", "Sure?"]


def test_it_catches_a_failure_and_asks_another_model(server, drive, style):
    def rescuing(request):
        try:
            return (yield request)
        except ProviderError:
            return (yield request.replace(model=server.model("anthropic")))

    server.play(failure(402, "pay"), "Hello.")
    assert drive(Agent(server.model(), middleware=[style("wrap_model", rescuing)]), "Hi").text == "Hello."


def test_a_model_that_it_chose_has_no_fallback(server, drive, style):
    private = server.model("ollama")
    routing = style("wrap_model", lambda request: passing(request.replace(model=private)))
    server.play(failure(500, "down"))
    with pytest.raises(ProviderError, match="down"):
        drive(Agent([server.model(), server.model("anthropic")], middleware=[routing]), "Hi")
    assert len(server.requests) == 1


def test_its_own_exception_reaches_the_caller_with_the_run(server, drive, style):
    def failing(request):
        if len(request.messages) > 1:
            raise PermissionError("over the cap")
        return (yield request)

    server.play(Calls("weather", {"city": "Oslo"}))
    with pytest.raises(PermissionError) as caught:
        drive(Agent(server.model(), [weather], middleware=[style("wrap_model", failing)]), "Hi")
    assert caught.value.run.calls[0].result == "Rain in Oslo"


@pytest.mark.parametrize("events", [lambda agent: agent.stream("Hi"), lambda agent: agent.astream("Hi")])
def test_pieces_stream_through_it_before_it_returns(server, style, events):
    first_piece_read, waited = threading.Event(), []

    def holding(request):
        reply = yield request
        waited.append(first_piece_read.is_set())
        return reply

    class Waits:
        def wrap_model(self, request, call_next):
            reply = call_next(request)
            first_piece_read.wait(10)
            return reply

    async def read(stream):
        return [first_piece_read.set() or event async for event in stream]

    server.play("Hello there")
    stream = events(Agent(server.model(), middleware=[style("wrap_model", holding), Waits()]))
    seen = asyncio.run(read(stream)) if hasattr(stream, "__aiter__") else [first_piece_read.set() or e for e in stream]
    assert [event.text for event in seen if isinstance(event, TextDelta)] == ["Hello", " there"]
    assert waited == [True]


def test_a_reply_that_it_holds_back_is_streamed_only_as_changed(server, style):
    def shouting(request):
        reply = yield request.replace(stream=False)
        return replace(reply, text=reply.text.upper())

    server.play("Hello there")
    events = collect(Agent(server.model(), middleware=[style("wrap_model", shouting)]).astream("Hi"))
    assert [event.text for event in events if isinstance(event, TextDelta)] == ["HELLO THERE"]


def test_a_tool_that_it_withholds_does_not_run(server, drive, style):
    ran = []
    refund = tool(lambda: ran.append(1), name="refund")
    hiding = style("wrap_model", lambda request: passing(request.replace(tools=request.tools[:1])))
    server.play(Calls("refund"), "Sorry.", check=False)
    run = drive(Agent(server.model(), [weather, refund], middleware=[hiding]), "Hi")
    assert [each["function"]["name"] for each in server.requests[0].body["tools"]] == ["weather"]
    assert (ran, run.calls[0].refused) == ([], True)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini", "bedrock", "ollama"])
@pytest.mark.parametrize("changed", ["request", "reply"])
def test_the_providers_own_copy_does_not_undo_a_change_of_the_same_length(server, api, changed):
    def masked(said, field):
        calls = tuple(replace(call, arguments={"city": "****"}) for call in said.tool_calls)
        return replace(said, tool_calls=calls, **{field: getattr(said, field).replace("Oslo", "****")})

    class Masks:
        def wrap_model(self, request, call_next):
            if changed == "reply":
                return masked(call_next(request), "text")
            return call_next(request.replace(messages=[masked(each, "content") for each in request.messages]))

    server.play(Say("To Oslo", [Calls("weather", {"city": "Oslo"})]), "Wet.")
    Agent(server.model(api), [weather], middleware=[Masks()]).run("Hi")
    assert b"Oslo" not in server.requests[1].raw


def test_signed_reasoning_survives_a_middleware_that_changes_nothing(server, style):
    script = Say("Well", [Calls("weather", {"city": "Oslo"})], reasoning="Hmm"), "Wet."
    copying = style("wrap_model", lambda request: passing(request.replace(messages=map(replace, request.messages))))
    sent = []
    for middleware in [], [copying]:
        server.play(*script)
        Agent(server.model("anthropic"), [weather], middleware=middleware).run("Hi")
        sent.append(server.requests[1].body)
    assert sent[0] == sent[1]
    assert sent[1]["messages"][1]["content"][0]["type"] == "thinking"


def test_asking_for_ever_meets_the_limit(server, drive, style):
    def never_content(request):
        while True:
            yield request

    server.play(*["No."] * 3)
    agent = Agent(server.model(), middleware=[style("wrap_model", never_content)], limits=Limits(requests_per_step=3))
    with pytest.raises(ProviderError, match="requests_per_step"):
        drive(agent, "Hi")
    assert len(server.requests) == 3


def test_it_may_ask_two_models_at_once(server, drive):
    class Longest:
        async def wrap_model(self, request, call_next):
            other = request.replace(model=server.model("anthropic"))
            return max(await asyncio.gather(call_next(request), call_next(other)), key=lambda reply: len(reply.text))

    server.play("Short.", "Much longer.")
    run = drive(Agent(server.model(), middleware=[Longest()]), "Hi")
    assert (run.text, run.usage.total_tokens) == ("Much longer.", 30)


def test_it_sees_the_callers_context_variables(server, drive, style):
    tenant, seen = ContextVar("tenant"), []
    tenant.set("north")
    noting = style("wrap_model", lambda request: seen.append(tenant.get()) or passing(request))
    server.play("Hello.")
    drive(Agent(server.model(), middleware=[style("wrap_model", passing), noting]), "Hi")
    assert seen == ["north"]


def test_many_runs_do_not_wait_for_each_others_threads(server):
    together = threading.Barrier(60, timeout=20)

    class Meets:
        def wrap_model(self, request, call_next):
            together.wait()
            return call_next(request)

    async def main():
        agent = Agent(server.model(), middleware=[Meets()])
        return await asyncio.gather(*(agent.arun("Hi") for _ in range(60)))

    server.play(*["Hello."] * 60)
    assert {run.text for run in asyncio.run(main())} == {"Hello."}


@pytest.mark.parametrize(("inherited", "steps"), [(False, 2), (True, 3)])
def test_it_covers_a_specialist_only_if_it_says_so(server, style, inherited, steps):
    seen = []
    noting = style("wrap_model", lambda request: seen.append(1) or passing(request), inherited=inherited)
    server.play(Calls("helper", {"task": "Add"}), "Four.", "Done.")
    Agent(server.model(), [Agent(server.model(), name="helper").as_tool()], middleware=[noting]).run("Hi")
    assert len(seen) == steps


def test_it_can_keep_state_for_one_run_and_hear_its_end(server, drive):
    ended = []

    class Counter:
        def __init__(self, info):
            self.info, self.steps = info, 0

        def wrap_model(self, request, call_next):
            self.steps += 1
            return call_next(request)

        def on_run_end(self, run):
            ended.append((self.info.agent, self.info.context, self.info.id == run.id, self.steps))

    class Counting:
        for_run = Counter

    server.play(Calls("weather", {"city": "Oslo"}), "Wet.", "Hello.")
    agent = Agent(server.model(), [weather], name="guide", middleware=[Counting()])
    for context in "north", "south":
        drive(agent, "Hi", context=context)
    assert ended == [("guide", "north", True, 2), ("guide", "south", True, 1)]


@pytest.mark.parametrize("given", [[object()], [print], "cache", type("Bare", (), {"wrap_model": print})()])
def test_what_is_no_middleware_is_refused(server, given):
    with pytest.raises(FerruleError, match="list of objects with a wrap_model or wrap_tool"):
        Agent(server.model(), middleware=given)


@pytest.mark.parametrize(
    ("wrap", "said"),
    [
        (lambda self, request, call_next: None, "must return a Reply"),
        (lambda self, request, call_next: call_next("Hi"), "call_next takes the request"),
        (lambda self, request, call_next: call_next(request.replace(model="nowhere:x")), "no provider 'nowhere'"),
    ],
)
def test_a_mistake_in_a_middleware_is_named(server, drive, wrap, said):
    with pytest.raises(FerruleError, match=said):
        drive(Agent(server.model(), middleware=[type("Wrong", (), {"wrap_model": wrap})()]), "Hi")
