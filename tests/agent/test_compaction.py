import json

import pytest

from ferrule import Agent, ContextTooLongError, Store, tool
from tests.support.runs import require_valid_history
from tests.support.script import Calls, failure

TOO_LONG = failure(400, "This model's maximum context length is 2000 tokens.", code="context_length_exceeded")


def fetch(page: int, words: int = 300) -> str:
    return f"page {page} " + "word " * words


def is_summarising(request):
    return request.body["messages"][0]["content"].startswith("Summarise this conversation")


def model_with_room(characters, pages):
    """Fetches `pages` in turn, and refuses what is too long. The server checks that calls keep their results."""
    pages = list(pages)

    def answer(request):
        if len(json.dumps(request.body["messages"])) > characters:
            answer.refusals += 1
            return TOO_LONG
        if is_summarising(request):
            return "They fetched pages."
        return Calls("fetch", pages.pop(0)) if pages else "Done"

    answer.refusals = 0
    return answer


def test_old_results_are_shortened_before_anything_is_summarised(server):
    server.play(*[model_with_room(10**6, [{"page": n, "words": 500} for n in range(4)])] * 9)
    run = Agent(server.model(context_window=2500), [fetch]).run("Go")
    assert not any(map(is_summarising, server.requests))
    assert [len(result) <= 400 for result in server.requests[-1].results] == [True, True, True, False]
    assert all(len(message.content) > 2500 for message in run.messages if message.role == "tool")


@pytest.mark.slow
@pytest.mark.parametrize("window", [2000, None])
def test_a_long_run_is_summarised_and_the_journal_keeps_everything(server, drive, tmp_path, window):
    answer = model_with_room(12_000, [{"page": n} for n in range(40)])
    server.play(*[answer] * 200)
    agent = Agent(server.model(context_window=window), [fetch], max_steps=50, store=tmp_path / "chats.db")
    run = drive(agent, "Fetch every page, please.")
    assert (run.text, len(run.calls), bool(answer.refusals)) == ("Done", 40, window is None)
    sent = server.requests[-1].body["messages"]
    assert ("They fetched pages." in sent[0]["content"], sent[1]["content"]) == (True, "Fetch every page, please.")
    assert run.usage.input_tokens == 10 * (len(server.requests) - answer.refusals)
    assert Store(tmp_path / "chats.db").load(run.chat_id) == run.messages
    require_valid_history(run.messages)

    server.play("Again")  # Another process need not summarise afresh.
    assert agent.chat(run.chat_id).ask("More").text == "Again"


def test_a_history_many_times_the_window_is_summarised_in_pieces(server):
    history = [{"role": role, "content": f"{n} " + "word " * 100} for n in range(30) for role in ("user", "assistant")]
    server.play(*[model_with_room(4000, [])] * 100)
    assert Agent(server.model()).run("Well?", history=history).text == "Done"
    assert server.requests[-1].body["messages"][-1]["content"] == "Well?"


def test_a_newest_result_that_does_not_fit_is_shortened(server):
    server.play(*[model_with_room(5000, [{"page": 1, "words": 9000}])] * 20)
    assert Agent(server.model(), [fetch]).run("Go").text == "Done"


def test_many_tools_are_no_reason_to_summarise(server):
    wordy = tool(fetch, description="word " * 3000)
    server.play(*[model_with_room(10**6, [{"page": n, "words": 1} for n in range(3)])] * 4)
    assert Agent(server.model(context_window=2000), [wordy]).run("Go").text == "Done"


def test_a_question_that_cannot_fit_is_an_error(server):
    server.play(TOO_LONG)
    with pytest.raises(ContextTooLongError):
        Agent(server.model()).run("word " * 5000)
