import asyncio
import contextvars
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferrule
from ferrule import Agent, Budget, Context, FerruleError, Hooks, Limits, Message, Run, tool
from tests.support.runs import collect, require_valid_history
from tests.support.script import Calls, Say, calling, failure


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def adding(a=1, b=2):
    return Calls("add", {"a": a, "b": b})


def test_a_run_gives_the_answer_and_an_account_of_each_call(server, drive):
    server.play(adding(), "Three.")
    run = drive(Agent(server.model(), tools=[add], instructions="Be brief."), "1 + 2?")
    assert (run.text, run.status, run.reason, run.steps) == ("Three.", "done", None, 2)
    (call,) = run.calls
    assert (call.name, call.arguments, call.result, call.success, call.error) == (
        "add",
        {"a": 1, "b": 2},
        3,
        True,
        None,
    )
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.cost) == (20, 10, None)
    assert [message.role for message in run.messages] == ["user", "assistant", "tool", "assistant"]
    assert server.requests[1].body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert server.requests[1].results == ["3"]
    assert server.requests[0].port == server.requests[1].port, "the connection is reused"
    assert Run.from_json(run.to_json()) == run


def test_a_stream_yields_typed_events_in_order(server):
    def slow(context: Context) -> str:
        context.progress("half", 0.5)
        return "ok"

    for events in (lambda agent: list(agent.stream("Go")), lambda agent: collect(agent.astream("Go"))):
        server.play(calling("slow", reasoning="hm"), "Done")
        seen = events(Agent(server.model(), tools=[slow]))
        assert [type(event).__name__ for event in seen] == [
            *("ReasoningDelta", "ReasoningDelta", "ArgumentDelta", "ArgumentDelta"),
            *("CallStarted", "ToolProgress", "CallFinished", "StepFinished"),
            *("TextDelta", "TextDelta", "StepFinished", "Run"),
        ]
        assert seen[5] == ferrule.ToolProgress(seen[-1].calls[0].id, "half", 0.5)


def test_sync_and_async_calls_overlap_and_return_in_call_order(server, drive):
    meeting, last_done = threading.Barrier(3, timeout=5), threading.Event()

    def blocking(number: int) -> int:
        meeting.wait()
        assert last_done.wait(5)
        return number

    async def awaiting(number: int) -> int:
        await asyncio.to_thread(meeting.wait)
        last_done.set()
        return number

    calls = [Calls(name, {"number": number}) for number, name in enumerate(["blocking", "blocking", "awaiting"])]
    server.play(Say(calls=calls), "ok")
    run = drive(Agent(server.model(), tools=[blocking, awaiting]), "Go")
    assert [call.result for call in run.calls] == [0, 1, 2]
    assert server.requests[1].results == ["0", "1", "2"]


def tracked(log, name, **options):
    def work(number: int) -> int:
        log.append(f"+{number}")
        time.sleep(0.02)
        log.append(f"-{number}")
        return number

    return tool(work, name=name, **options)


def test_a_sequential_call_runs_alone_and_in_order(server, drive):
    log = []
    names = ["read", "read", "write", "write", "read"]
    server.play(Say(calls=[Calls(name, {"number": number}) for number, name in enumerate(names)]), "ok")
    drive(Agent(server.model(), tools=[tracked(log, "read"), tracked(log, "write", sequential=True)]), "Go")
    assert log[4:] == ["+2", "-2", "+3", "-3", "+4", "-4"]


@pytest.mark.parametrize("options", [{"parallel_tool_calls": False}, {"limits": Limits(concurrent_calls=1)}])
def test_calls_can_be_held_to_one_at_a_time(server, options):
    log = []
    server.play(Say(calls=[Calls("read", {"number": number}) for number in range(3)]), "ok")
    Agent(server.model(), tools=[tracked(log, "read")], **options).run("Go")
    assert log == ["+0", "-0", "+1", "-1", "+2", "-2"]
    assert server.requests[0].body.get("parallel_tool_calls") is options.get("parallel_tool_calls")


def test_calls_past_the_limit_for_a_step_are_refused(server):
    server.play(Say(calls=[adding(a) for a in range(4)]), "ok")
    run = Agent(server.model(), tools=[add], limits=Limits(calls_per_step=3)).run("Go")
    assert [call.success for call in run.calls] == [True, True, True, False]
    assert "at most 3 calls" in run.calls[3].error


def test_an_inline_tool_can_use_the_callers_sqlite_connection(server, drive):
    @tool(inline=True)
    def query(context: Context[sqlite3.Connection]) -> int:
        return context.value.execute("select 6 * 7").fetchone()[0]

    server.play(Calls("query"), "ok")
    connection = sqlite3.connect(":memory:")
    assert drive(Agent(server.model(), tools=[query]), "Go", context=connection).calls[0].result == 42
    connection.close()


def test_tools_see_the_callers_context_variables(server, drive):
    user = contextvars.ContextVar("user")

    def blocking() -> str:
        return user.get()

    async def awaiting() -> str:
        return user.get()

    user.set("admin")
    server.play(Say(calls=[Calls("blocking"), Calls("awaiting")]), "ok")
    run = drive(Agent(server.model(), tools=[blocking, awaiting]), "Go")
    assert [call.result for call in run.calls] == ["admin", "admin"]


@pytest.mark.parametrize(
    ("choice", "sent"), [("required", "required"), ("add", {"type": "function", "function": {"name": "add"}})]
)
def test_a_forced_choice_binds_only_until_it_is_met(server, choice, sent):
    server.play("I would rather not.", adding(), "3")
    run = Agent(server.model(), tools=[add], tool_choice=choice).run("Go")
    assert [request.body.get("tool_choice") for request in server.requests] == [sent, sent, None]
    assert (run.text, run.status) == ("3", "done")


@pytest.mark.parametrize(("choice", "hint"), [("none", "not allowed"), ("other", "call other first")])
def test_a_call_against_the_choice_does_not_run(server, choice, hint):
    server.play(adding(), *([Calls("other", {"a": 1, "b": 1})] if choice == "other" else []), "ok")
    run = Agent(server.model(), tools=[add, tool(add, name="other")]).run("Go", tool_choice=choice)
    assert not run.calls[0].success
    assert hint in run.calls[0].error


@pytest.mark.parametrize("last", ["Best guess.", Say("Best guess.", [adding(9)])])
def test_at_the_step_limit_the_model_gets_one_last_turn_without_calls(server, drive, last):
    server.play(adding(1), adding(2), last)
    run = drive(Agent(server.model(), tools=[add], max_steps=2), "Go")
    assert (run.status, run.text) == ("limit", "Best guess.")
    assert "2 steps" in run.reason
    assert server.requests[2].body["tool_choice"] == "none"
    assert server.requests[2].body["tools"] == server.requests[0].body["tools"]
    assert sum(call.success for call in run.calls) == 2
    require_valid_history(run.messages)


@pytest.mark.parametrize("tokens", [(10, 5), None])
def test_a_token_budget_ends_the_run_even_if_the_server_counts_none(server, tokens):
    server.play(*(Say(calls=[adding(a)], tokens=tokens) for a in range(20)))
    run = Agent(server.model(), tools=[add], budget=Budget(tokens=100)).run("Go")
    assert (run.status, run.calls[-1].success) == ("limit", False)
    assert "100 tokens" in run.reason
    assert len(server.requests) <= 7
    require_valid_history(run.messages)


def test_a_bare_number_is_a_budget_in_dollars(server):
    server.play(Say(calls=[adding()], tokens=(1_000_000, 0)))
    run = Agent(server.model(spec="openai:gpt-4.1"), tools=[add], budget=0.5).run("Go")
    assert (run.status, run.reason) == ("limit", "The run used up its budget of $0.5.")


@pytest.mark.parametrize("entry", [Say("late", delay=2), Calls("hang")])
def test_a_time_budget_ends_a_slow_model_or_tool(server, drive, entry):
    def hang() -> None:
        time.sleep(2)

    server.play(entry)
    run = drive(Agent(server.model(), tools=[hang], budget=Budget(seconds=0.2)), "Go")
    assert (run.status, run.text) == ("limit", "")
    assert "time budget" in run.reason
    assert not any(call.success for call in run.calls)
    require_valid_history(run.messages)


@pytest.mark.parametrize(("finish", "status"), [("length", "limit"), ("refusal", "refused")])
def test_a_reply_that_was_stopped_is_not_called_done(server, finish, status):
    server.play(Say("I", finish=finish))
    assert Agent(server.model()).run("Go").status == status


def test_a_final_tool_ends_the_run_only_when_it_succeeds(server, drive):
    server.play(adding("x"), adding())
    run = drive(Agent(server.model(), tools=[tool(add, final=True)]), "Go")
    assert (run.status, run.output, run.text, len(server.requests)) == ("done", 3, "3", 2)
    require_valid_history(run.messages)


def test_hooks_fire_in_order_and_may_be_async(server, drive):
    log = []

    def broken() -> None:
        log.append("ran")
        raise KeyError("x")

    class Watcher:
        async def on_tool_call(self, call):
            await asyncio.sleep(0)
            log.append(f"call {call.name}")

    hooks = Hooks(
        on_tool_result=lambda call: log.append(f"result {call.success}"),
        on_new_message=lambda role: log.append(f"new {role}"),
        on_end_message=lambda message: log.append(f"end {message.role}"),
    )
    server.play(Calls("broken"), "Sorry")
    watchers = [hooks, Watcher(), {"on_error": lambda error: log.append(repr(error))}]
    drive(Agent(server.model(), tools=[broken], hooks=watchers), "Go")
    assert log == [
        *("new assistant", "end assistant", "call broken", "ran", "KeyError('x')", "result False"),
        *("new tool", "end tool", "new assistant", "end assistant"),
    ]


def test_a_hook_that_raises_stops_the_call_from_running(server, drive):
    ran = []
    server.play(Calls("act"))
    agent = Agent(server.model(), [tool(lambda: ran.append(1), name="act")], hooks=Hooks(on_tool_call=lambda _: 1 / 0))
    with pytest.raises(FerruleError, match="on_tool_call") as caught:
        drive(agent, "Go")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert not ran
    assert caught.value.run.calls[0].error.startswith("Nothing ran")
    require_valid_history(caught.value.run.messages)


def test_a_failure_in_mid_run_carries_the_partial_run(server, drive):
    errors = []
    server.play(adding(), failure(400, "no"))
    with pytest.raises(ferrule.BadRequestError) as caught:
        drive(Agent(server.model(), tools=[add], hooks=Hooks(on_error=errors.append)), "Go")
    assert [call.result for call in caught.value.run.calls] == [3]
    assert errors == [caught.value]
    require_valid_history(caught.value.run.messages)


def with_context(context: Context[str]) -> str:
    return f"Serve {context.value}."


async def with_value(user):
    return f"Serve {user}."


def with_unknown_type(user: "Unknown"):  # noqa: F821
    return f"Serve {user}."


@pytest.mark.parametrize("instructions", [with_context, with_unknown_type, with_value, lambda user: f"Serve {user}."])
def test_instructions_may_be_a_function_of_the_context(server, instructions):
    server.play("ok")
    Agent(server.model(), instructions=instructions).run("Go", context="admin")
    assert server.requests[0].body["messages"][0]["content"] == "Serve admin."


def test_run_works_inside_a_running_event_loop(server):
    async def double(number: int) -> int:
        await asyncio.sleep(0)
        return number * 2

    async def notebook():
        return Agent(server.model(), tools=[double]).run("Go")

    server.play(Calls("double", {"number": 4}), "8")
    assert asyncio.run(notebook()).calls[0].result == 8


def test_one_agent_serves_many_threads_and_tasks(server):
    def echo(request):
        question = int(request.body["messages"][0]["content"])
        return request.results[0] if request.results else adding(question, question)

    async def together():
        return await asyncio.gather(*(agent.arun(str(number)) for number in range(20)))

    agent = Agent(server.model(), tools=[add])
    server.play(*[echo] * 80)
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(agent.run, map(str, range(20))))
    assert [run.text for run in runs + asyncio.run(together())] == [str(2 * number) for number in range(20)] * 2


def test_a_models_bound_tools_serve_an_agent_that_names_none(server):
    server.play(adding(), "3")
    assert Agent(server.model().bind_tools([add], tool_choice="required")).run("Go").calls[0].result == 3
    assert server.requests[0].body["tool_choice"] == "required"


def test_a_history_may_be_dicts_in_the_chat_completions_style(server):
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
    history = [
        {"role": "system", "content": "Old rules."},
        {"role": "User", "content": [{"type": "text", "text": "1 + 2?"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "3"},
        Message("assistant", "Three."),
    ]
    server.play("ok")
    Agent(server.model(), tools=[add], instructions="New rules.").run("Sure?", history=history)
    sent = server.requests[0].body["messages"]
    assert [message["content"] for message in sent] == [
        "New rules.\n\nOld rules.",
        "1 + 2?",
        "",
        "3",
        "Three.",
        "Sure?",
    ]
    assert sent[2]["tool_calls"] == [call]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Agent("gpt-5"), "provider:name"),
        (lambda: Agent([]), "at least one model"),
        (lambda: Agent("ollama:x", tools=add), "takes a list"),
        (lambda: Agent("ollama:x", tools=[add, add]), "Two tools are named add"),
        (lambda: Agent("ollama:x", tools=[add], tool_choice="sub"), "auto, none, required, add"),
        (lambda: Agent("ollama:x", tool_choice="required"), "auto, none"),
        (lambda: Agent("ollama:x", tools=[add], tool_choice={"name": "add"}), "auto, none, required, add"),
        (lambda: Agent("ollama:x", instructions=["Be brief."]), "takes text"),
        (lambda: Agent("ollama:x", max_steps=0), "at least 1"),
        (lambda: Agent("ollama:x", budget="lots"), "takes a Budget"),
        (lambda: Agent("ollama:x", hooks={"on_tool_cal": print}), "Did you mean on_tool_call"),
        (lambda: Agent("ollama:x", hooks=print), "Hooks"),
        (lambda: Agent("ollama:x", output=threading.Thread), "JSON can express"),
        (lambda: Agent("ollama:x").run("  "), "prompt is empty"),
        (lambda: Agent("ollama:x").run(None), "A prompt is text"),
        (lambda: Agent("ollama:x").run("Hi", history="Hello"), "list of messages"),
        (lambda: Agent("ollama:x").run("Hi", history=[{"role": "robot"}]), "Entry 0"),
        (lambda: Agent("ollama:x").run("Hi", history=[3]), "Entry 0"),
        (lambda: Agent("ollama:x", instructions=lambda: "Hi").run("Hi"), "one argument"),
        (lambda: Budget(tokens=-1), "above 0"),
        (lambda: Run.from_json("[1]"), "not a saved run"),
        (lambda: Run.from_json('{"version": 99}'), "newer Ferrule"),
    ],
)
def test_the_callers_mistakes_say_what_to_do(mistake, advice):
    with pytest.raises(FerruleError, match=advice):
        mistake()
