"""The one limit on a step's requests, and the ways out of each wait."""

import asyncio
import socket
import threading

import pytest

from ferrule import Agent, Budget, Limits, Model, ProviderError
from tests.support.middleware import passing
from tests.support.runs import collect
from tests.support.script import Calls, failure

BUSY = failure(503, "busy", {"retry-after": "0"})
TOO_LONG = failure(400, "prompt is too long: 9 tokens > 8 maximum")
ASKING = {
    "ask": lambda chat: chat.ask("Hi"),
    "aask": lambda chat: asyncio.run(chat.aask("Hi")),
    "stream": lambda chat: list(chat.stream("Hi"))[-1],
    "astream": lambda chat: collect(chat.astream("Hi"))[-1],
}


def long_report() -> str:
    return "word " * 3000


def test_retries_and_fallbacks_share_one_limit(server, drive):
    server.play(*[BUSY] * 5)
    agent = Agent([server.model(retries=2) for _ in range(4)], limits=Limits(requests_per_step=5))
    with pytest.raises(ProviderError, match="busy"):
        drive(agent, "Hi")
    assert len(server.requests) == 5


def test_each_step_has_the_whole_limit(server):
    server.play(BUSY, Calls("long_report"), BUSY, "Done.")
    assert Agent(server.model(retries=1), [long_report], limits=Limits(requests_per_step=2)).run("Hi").text == "Done."


def test_an_overflow_compacts_before_it_falls_back(server, drive):
    server.play(Calls("long_report"), TOO_LONG, "Done.")
    assert drive(Agent([server.model(), server.model("anthropic")], [long_report]), "Hi").text == "Done."
    assert {request.path for request in server.requests} == {"/v1/chat/completions"}
    assert len(server.requests[2].raw) < len(server.requests[1].raw)


def test_an_overflow_that_nothing_cures_falls_back(server):
    server.play(TOO_LONG, "Done.")
    assert Agent([server.model(), server.model("anthropic")]).run("Hi").text == "Done."
    assert server.requests[1].path.endswith("/messages")


@pytest.fixture
def silent():
    """Makes a model whose server says this much, calls back, and then says nothing. It gives the connections too."""
    listener, connections = socket.create_server(("127.0.0.1", 0)), []

    def silent(opening, then):
        def serve():
            connections.append(listener.accept()[0])
            connections[0].recv(2**16)
            connections[0].sendall(opening)
            threading.Timer(0.05, then).start()

        threading.Thread(target=serve, daemon=True).start()
        return Model("compatible:x", base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", mode="native")

    yield silent
    for each in listener, *connections:
        each.close()


@pytest.mark.parametrize("how", ASKING)
@pytest.mark.parametrize("opening", [b"", b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n"])
def test_cancelling_ends_the_wait_for_a_silent_server(silent, how, opening):
    chat = Agent(silent(opening, lambda: chat.cancel())).chat()
    assert ASKING[how](chat).status == "cancelled"


@pytest.mark.parametrize("how", ASKING)
def test_cancelling_ends_a_back_off_and_nothing_more_is_sent(server, how, style):
    ended = threading.Event()

    def noting_its_end(request):
        try:
            return (yield request)
        finally:
            ended.set()

    def busy(request):
        threading.Timer(0.05, chat.cancel).start()
        return failure(429, "wait", {"retry-after": "100"})

    server.play(busy)
    chat = Agent(server.model(retries=2), middleware=[style("wrap_model", noting_its_end)]).chat()
    assert ASKING[how](chat).status == "cancelled"
    assert (ended.wait(20), len(server.requests)) == (True, 1)


def test_a_budget_of_seconds_ends_the_wait_for_a_silent_server(silent, drive, style):
    agent = Agent(silent(b"", int), budget=Budget(seconds=0.1), middleware=[style("wrap_model", passing)])
    assert drive(agent, "Hi").status == "limit"
