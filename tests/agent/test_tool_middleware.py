import threading

import pytest

from ferrule import Agent, Approve, CallRefusedError, Context, Result, ToolError, ToolRequest, tool
from tests.support.middleware import STYLES, passing
from tests.support.runs import require_valid_history
from tests.support.script import Calls, Say


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def agent_with(server, refunds):
    def agent_with(*middleware, asked=100, store=None, **options):
        @tool(approval=lambda cents: cents > 5000, guard={"cents": {"maximum": 9000}}, **options)
        def refund(cents: int) -> str:
            refunds.append(cents)
            return f"Refunded {cents}"

        server.play(Calls("refund", {"cents": asked}), "Done.")
        return Agent(server.model(), [refund], middleware=middleware, store=store)

    return agent_with


def changing_to(cents):
    return lambda call: passing(call.replace(arguments={"cents": cents}))


def test_it_gets_the_checked_call_and_gives_the_value(agent_with, server, drive, style):
    seen = []

    def shouting(call):
        seen.append(call)
        return (yield call).upper()

    run = drive(agent_with(style("wrap_tool", shouting), asked="100"), "Go", context="north")
    call = seen[0]
    assert isinstance(call, ToolRequest)
    assert (call.id, call.name, call.arguments, call.context) == (run.calls[0].id, "refund", {"cents": 100}, "north")
    assert (call.tool.name, run.calls[0].result, server.requests[1].results) == (
        "refund",
        "REFUNDED 100",
        ["REFUNDED 100"],
    )


def test_the_first_is_outermost_whatever_the_mix_of_styles(agent_with, drive):
    def adding(name):
        def behaviour(call):
            return (yield call) + name

        return behaviour

    styles = zip(["async def", "def", "def", "async def"], "abcd", strict=True)
    run = drive(agent_with(*(STYLES[each]("wrap_tool", adding(name)) for each, name in styles)), "Go")
    assert run.calls[0].result == "Refunded 100dcba"


@pytest.mark.parametrize("asked", ["many", 9500, 6000])
def test_it_never_sees_a_call_that_is_invalid_refused_or_waiting(agent_with, style, asked):
    seen = []
    agent_with(style("wrap_tool", lambda call: seen.append(call) or passing(call)), asked=asked).run("Go")
    assert seen == []


def test_the_record_and_the_journal_show_what_really_ran(agent_with, refunds, drive, style, tmp_path):
    agent = agent_with(style("wrap_tool", changing_to(70)), store=tmp_path / "chats.db")
    chat = agent.chat()
    record = chat.ask("Go").calls[0]
    assert (refunds, record.arguments, record.audit["arguments"]) == ([70], {"cents": 70}, {"cents": 70})
    assert "changed by middleware 1" in record.repairs[0]
    assert agent.chat(chat.id).run.calls[0].arguments == {"cents": 70}
    assert drive(agent_with(style("wrap_tool", changing_to(80))), "Go").calls[0].arguments == {"cents": 80}


@pytest.mark.parametrize("cents", ["many", 9500, None])
def test_changed_arguments_are_checked_again(agent_with, refunds, drive, style, cents):
    run = drive(agent_with(style("wrap_tool", changing_to(cents))), "Go")
    assert (refunds, run.calls[0].refused) == ([], True)
    assert "a middleware changed the arguments" in run.calls[0].error


def test_a_change_in_place_is_checked_too(agent_with, refunds, style):
    def meddling(call):
        call.arguments["cents"] = 9500
        return (yield call)

    run = agent_with(style("wrap_tool", meddling)).run("Go")
    assert (refunds, run.calls[0].arguments, run.calls[0].refused) == ([], {"cents": 100}, True)


def test_changed_arguments_that_need_approval_wait_for_it(agent_with, refunds, style):
    chat = agent_with(style("wrap_tool", changing_to(6000))).chat()
    (waiting,) = chat.ask("Go").pending
    assert (refunds, waiting.arguments) == ([], {"cents": 6000})
    run = chat.resume({waiting.id: Approve()})
    assert (refunds, run.text) == ([6000], "Done.")
    require_valid_history(chat.messages)


def test_a_change_that_was_approved_is_not_made_a_second_time(agent_with, refunds, style, tmp_path):
    def adding(cents):
        return style(
            "wrap_tool", lambda call: passing(call.replace(arguments={"cents": call.arguments["cents"] + cents}))
        )

    agent = agent_with(adding(5000), adding(1), store=tmp_path / "chats.db")
    run, shown = agent.chat("one").ask("Go"), []
    while run.pending:
        shown.append(run.pending[0].arguments["cents"])
        run = agent.chat("one").resume({run.pending[0].id: Approve()})
    assert (shown, refunds) == ([5100, 5101], [5101])


def test_edited_arguments_go_through_it_again(agent_with, refunds, style):
    doubling = style("wrap_tool", lambda call: passing(call.replace(arguments={"cents": call.arguments["cents"] * 2})))
    chat = agent_with(doubling, asked=3000).chat()
    run = chat.resume({chat.ask("Go").pending[0].id: Approve(arguments={"cents": 10})})
    assert (refunds, run.calls[0].arguments, run.calls[0].edited) == ([20], {"cents": 20}, True)


def test_an_approval_does_not_cover_other_arguments(agent_with, refunds, style):
    chat = agent_with(style("wrap_tool", changing_to(8000)), asked=6000).chat()
    (waiting,) = chat.ask("Go").pending
    (again,) = chat.resume({waiting.id: Approve()}).pending
    assert (refunds, again.arguments) == ([], {"cents": 8000})


def test_after_the_tool_has_run_a_change_that_needs_approval_is_refused(agent_with, refunds, style):
    def twice(call):
        yield call
        return (yield call.replace(arguments={"cents": 6000}))

    error = agent_with(style("wrap_tool", twice)).run("Go").calls[0].error
    assert (refunds, "would need approval" in error, "already run" in error) == ([100], True, True)


@pytest.mark.parametrize(("answer", "cached"), [("Pretended", False), (Result("Pretended", cached=True), True)])
def test_it_answers_without_running_the_tool(agent_with, refunds, drive, style, answer, cached):
    def pretending(call):
        yield from ()
        return answer

    record = drive(agent_with(style("wrap_tool", pretending)), "Go").calls[0]
    assert (refunds, record.result, record.cached) == ([], "Pretended", cached)
    assert any("did not run the tool" in repair for repair in record.repairs) is not cached


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (ToolError("Closed today."), "Closed today."),
        (CallRefusedError("it is Sunday."), "Nothing ran: it is Sunday."),
        (KeyError("tenant"), "refund failed: KeyError: 'tenant'"),
    ],
)
def test_what_it_raises_goes_to_the_model(agent_with, server, refunds, drive, style, error, told):
    def raising(call):
        raise error
        yield

    assert drive(agent_with(style("wrap_tool", raising)), "Go").text == "Done."
    assert (refunds, told in server.requests[1].results[0]) == ([], True)


def test_it_catches_the_tools_own_exception(server, drive, style):
    def rescuing(call):
        try:
            return (yield call)
        except ZeroDivisionError:
            return "Infinite"

    server.play(Calls("divide"), "Done.")
    agent = Agent(server.model(), [tool(lambda: 1 / 0, name="divide")], middleware=[style("wrap_tool", rescuing)])
    assert drive(agent, "Go").calls[0].result == "Infinite"


def test_call_next_takes_only_a_call(agent_with, refunds, style):
    run = agent_with(style("wrap_tool", lambda call: passing(call.arguments))).run("Go")
    assert (refunds, "call_next takes the call" in run.calls[0].error) == ([], True)


def test_a_result_keeps_its_display_and_its_cache_mark(server, style):
    chart = tool(lambda: Result("Drawn", display={"bars": 3}), name="chart", readonly=True, cache=True)
    server.play(Calls("chart"), Calls("chart"), "Done.")
    calls = Agent(server.model(), [chart], middleware=[style("wrap_tool", passing)]).run("Go").calls
    assert [(call.display, call.cached) for call in calls] == [({"bars": 3}, False), ({"bars": 3}, True)]


def test_calls_still_run_side_by_side(server, drive, style):
    together = threading.Barrier(3, timeout=10)

    def meet(who: int) -> int:
        together.wait()
        return who

    server.play(Say(calls=[Calls("meet", {"who": who}) for who in range(3)]), "Done.")
    run = drive(Agent(server.model(), [meet], middleware=[style("wrap_tool", passing)]), "Go")
    assert [call.result for call in run.calls] == [0, 1, 2]


def test_an_inline_tool_stays_on_the_callers_thread(server, style):
    server.play(Calls("where"), "Done.")
    where = tool(lambda: threading.get_ident(), name="where", inline=True)
    run = Agent(server.model(), [where], middleware=[style("wrap_tool", passing)]).run("Go")
    assert run.calls[0].result == threading.get_ident()


def test_it_covers_the_calls_that_a_tool_makes(server, drive, style):
    seen = []

    def outer(context: Context) -> str:
        return context.call("inner")

    noting = style("wrap_tool", lambda call: seen.append(call.name) or passing(call))
    server.play(Calls("outer"), "Done.")
    run = drive(Agent(server.model(), [outer, tool(lambda: "deep", name="inner")], middleware=[noting]), "Go")
    assert (seen, server.requests[1].results, run.text) == (["outer", "inner"], ["deep"], "Done.")


def test_a_specialist_pauses_and_resumes_through_it(server, refunds, style):
    refund = tool(lambda: refunds.append(1), name="refund", approval=True)
    helper = Agent(server.model(), [refund], name="helper").as_tool()
    server.play(Calls("helper", {"task": "Refund"}), Calls("refund"), "Refunded.", "Done.")
    chat = Agent(server.model(), [helper], middleware=[style("wrap_tool", passing)]).chat()
    (waiting,) = chat.ask("Go").pending
    assert (chat.resume({waiting.id: Approve()}).text, refunds) == ("Done.", [1])


def test_a_stream_starts_no_call_past_it(server, style):
    ran = []
    look = tool(lambda: ran.append(1), name="look", readonly=True)

    def refusing(call):
        raise CallRefusedError("not now.")
        yield

    server.play(Say(calls=[Calls("look"), Calls("look")]), "Done.")
    list(Agent(server.model(), [look], middleware=[style("wrap_tool", refusing)]).stream("Go"))
    assert ran == []
