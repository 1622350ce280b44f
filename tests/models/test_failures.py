import time
from email.utils import formatdate

import pytest

import ferrule
from ferrule import Agent, Limits, NetworkError, ProviderError, TextDelta
from tests.support.script import Calls, Raw, Say, failure

AT_ONCE = {"retry-after": "0"}


@pytest.mark.parametrize(
    ("response", "kind", "retried"),
    [
        (failure(401, "who?"), "AuthenticationError", False),
        (failure(402, "pay"), "QuotaError", False),
        (failure(429, "You exceeded your quota", type="insufficient_quota"), "QuotaError", False),
        (failure(400, "Your credit balance is too low"), "QuotaError", False),
        (failure(429, "Too many tokens, please wait"), "RateLimitError", True),
        (failure(400, "prompt is too long: 9 tokens > 8 maximum"), "ContextTooLongError", False),
        (failure(529, "Overloaded"), "OverloadedError", True),
        (failure(500, "never again", {"x-should-retry": "false"}), "OverloadedError", False),
        (Raw("<html>Bad gateway</html>", 502), "OverloadedError", True),
        (failure(422, "what?"), "BadRequestError", False),
        (failure(403, "input was flagged"), "BadRequestError", False),
        (Raw("", 302, {"location": "/elsewhere"}), "BadRequestError", False),
    ],
)
def test_a_failure_has_its_kind_and_is_retried_only_if_that_may_help(server, response, kind, retried):
    response.headers |= AT_ONCE | {"x-request-id": "req_7"}
    server.play(*[response] * 3)
    with pytest.raises(ProviderError, match="req_7") as caught:
        server.model(retries=2).generate("Hi")
    assert type(caught.value) is getattr(ferrule, kind)
    assert (caught.value.status, caught.value.request_id) == (response.status, "req_7")
    assert len(server.requests) == (3 if retried else 1)


@pytest.mark.parametrize(
    ("headers", "fields", "seconds"),
    [
        ({"retry-after": "7"}, {}, 7),
        ({"retry-after-ms": "1500", "retry-after": "7"}, {}, 1.5),
        ({"retry-after": "Fri, 01 Jan 2021 00:00:00 GMT"}, {}, 0),
        ({}, {"details": [{"retryDelay": "12s"}]}, 12),
        ({"retry-after": "soon"}, {}, pytest.approx(0.44, abs=0.07)),
    ],
)
def test_a_retry_waits_as_long_as_it_is_told(server, monkeypatch, headers, fields, seconds):
    waits = []

    async def wait(request, seconds):
        waits.append(seconds)

    monkeypatch.setattr(ferrule.Request, "wait", wait)
    server.play(failure(429, "wait", headers, **fields), "ok")
    assert server.model(retries=1).generate("Hi").text == "ok"
    assert waits == [seconds]


def test_a_wait_that_is_too_long_is_the_callers_to_make(server):
    server.play(failure(429, "wait", {"retry-after": formatdate(time.time() + 3600, usegmt=True)}))
    with pytest.raises(ferrule.RateLimitError) as caught:
        server.model(retries=2).generate("Hi")
    assert caught.value.retry_after > 3000


def test_a_retry_never_runs_a_tool_twice(server, drive):
    ran = []
    server.play(Calls("act"), failure(503, "busy", AT_ONCE), Raw(b"", broken=True), "ok")
    assert drive(Agent(server.model(retries=2), [ferrule.tool(lambda: ran.append(1), name="act")]), "Go").text == "ok"
    assert ran == [1]


def test_streamed_text_is_never_repeated_by_a_retry_or_a_fallback(server):
    server.play(Say("Hello there", cut=True))
    seen = []
    with pytest.raises(NetworkError, match="broke off"):
        seen.extend(Agent([server.model(retries=2), server.model("anthropic")]).stream("Go"))
    assert seen == [TextDelta("Hello")]


def test_a_fallback_takes_over_in_mid_run_and_keeps_the_run(server, drive):
    server.play(Calls("act"), failure(402, "no credit"), Calls("act"), "ok", "fresh")
    agent = Agent([server.model(), server.model("anthropic")], [ferrule.tool(lambda: "done", name="act")])
    assert drive(agent, "Go").text == "ok"
    assert server.requests[2].results == ["done"]
    drive(agent, "Again")
    assert ["messages" in request.path for request in server.requests] == [False, False, True, True, False]


@pytest.mark.parametrize(
    "response", [Say("late", delay=1), Raw([b": alive\n\n"] * 100, content_type="text/event-stream", pause=0.02)]
)
def test_a_server_that_says_nothing_is_given_up_on(server, drive, response):
    server.play(response)
    with pytest.raises(NetworkError, match=r"sent nothing for 0\.1 s"):
        drive(Agent(server.model(timeout=0.1)), "Go")


def test_a_response_past_the_size_limit_is_refused(server):
    server.play("x" * 5000)
    with pytest.raises(ProviderError, match="more than 1,000 bytes"):
        Agent(server.model(), limits=Limits(response_bytes=1000)).run("Go")


@pytest.mark.parametrize("body", ["<html>Welcome</html>", "[1, 2]", {"choices": [3]}, {"status": "ok"}])
def test_something_that_is_not_the_api_gets_a_clear_error(server, body):
    server.play(Raw(body))
    with pytest.raises(ProviderError, match="compatible:scripted"):
        server.model().generate("Go")
