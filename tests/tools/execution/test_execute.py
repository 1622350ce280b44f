import array
import asyncio
import enum
import itertools
import logging
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

from ferrule import Agent, Context, FerruleError, Image, Result, Run, ToolError, ToolProgress, tool
from tests.support.script import Calls

PNG = Image(b"\x89PNG\r\n\x1a\n")


class Sky(str, enum.Enum):  # noqa: UP042
    CLEAR = "clear"


class Forecast(BaseModel):
    day: date
    key: SecretStr


@dataclass
class Chart:
    title: str
    picture: Image


def holding_itself():
    items = []
    items.append(items)
    return items


def returning(value):
    return tool(lambda: value, name="give")


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("Tromsø", "Tromsø"),
        ("", "(empty result)"),
        ("half \ud83d", "half ?"),
        (None, "null"),
        (Sky.CLEAR, "clear"),
        ({"sky": Sky.CLEAR, "cost": Decimal("1.10"), "ids": {1}}, '{"sky": "clear", "cost": "1.10", "ids": [1]}'),
        (Forecast(day=date(2026, 1, 2), key="hunter2"), '{"day": "2026-01-02", "key": "**********"}'),
        ({date(2026, 1, 2): 3}, '{"2026-01-02": 3}'),
        (b"bytes\xff", '{"base64": "Ynl0ZXP/"}'),
        (array.array("i", [1, 2]), "[1, 2]"),
        (float("nan"), '"NaN"'),
        (slice(1), '"slice(None, 1, None)"'),
        (holding_itself(), '["[circular reference]"]'),
        (Result("short", display={"rows": [1]}), "short"),
    ],
    ids=ascii,
)
def test_any_result_reaches_the_model_as_text_and_can_be_saved(server, call, value, shown):
    assert call(returning(value)).success
    assert server.requests[1].results == [shown]
    assert Run.from_json(call.run.to_json()).calls[0].success


def test_images_are_taken_out_of_a_result(server, call):
    call(returning([Chart("Sales", PNG), PNG]))
    assert server.requests[1].results == ['[{"title": "Sales", "picture": "[image 1]"}, "[image 2]"]']
    assert call.run.messages[2].images == (PNG, PNG)


def test_an_image_is_read_from_a_file_or_refused_clearly(tmp_path):
    (tmp_path / "a").write_bytes(b"\xff\xd8\xff\xe0")
    assert Image.from_file(tmp_path / "a").media_type == "image/jpeg"
    for mistake in (lambda: Image.from_file(tmp_path / "b"), lambda: Image("a.png"), lambda: Image(b"text")):
        with pytest.raises(FerruleError):
            mistake()


def test_a_result_that_cannot_be_shown_is_a_failure_not_a_crash(call):
    class Hostile:
        def __getattr__(self, name):
            raise RuntimeError("detached")

    assert not call(returning(Hostile())).success


def test_generators_are_collected_up_to_a_limit(call):
    def few():
        yield from "ab"

    async def few_async():
        yield "a"

    def endless():
        yield from itertools.count()

    assert (call(few).result, call(few_async).result) == (["a", "b"], ["a"])
    assert "more than 100,000 items" in call(endless).error


def test_an_async_tool_that_raises_or_cancels_itself_is_a_failure(call):
    async def raising():
        raise ToolError("No.")

    async def cancelling():
        raise asyncio.CancelledError

    assert call(raising).error == "No."
    assert "its task was cancelled" in call(cancelling).error


async def politely(error):
    return {"problem": type(error).__name__}


def raise_tool_error(error):
    raise ToolError("Try later.")


@pytest.mark.parametrize(
    ("handler", "said"),
    [
        (lambda error: f"Sorry: {error}", "Sorry: division by zero"),
        (politely, '{"problem": "ZeroDivisionError"}'),
        (lambda error: None, "act failed: ZeroDivisionError: division by zero"),
        (raise_tool_error, "Try later."),
    ],
)
def test_an_error_handler_chooses_what_the_model_is_told(call, handler, said):
    record = call(tool(lambda: 1 / 0, name="act", on_error=handler, timeout=None))
    assert (record.success, record.error) == (False, said)


def test_the_log_gets_the_traceback_and_nobody_gets_the_secrets(server, call, caplog):
    def log_in(password: str, pin: SecretStr, options: dict) -> None:
        raise RuntimeError(f"{password} {pin.get_secret_value()} {options} postgres://me:{'s3' + 'cret'}@db")

    caplog.set_level(logging.DEBUG, "ferrule")
    record = call(log_in, {"password": 'hun"ter2', "pin": "493817", "options": {"api_key": ["k-918273"]}})
    assert "Traceback" in caplog.text
    assert "Request: POST" in caplog.text
    assert "Response from" in caplog.text
    for secret in ("ter2", "493817", "k-918273", "s3cret", "test-key-0000"):
        assert secret not in record.error + caplog.text


@pytest.mark.parametrize(
    ("raised", "said"),
    [
        ("GET /x?api_key=abc123&page_token=p2", "GET /x?api_key=[redacted]&page_token=p2"),
        ("Authorization: Basic dXNlcg== sent", "Authorization: [redacted] sent"),
        ("password: swordfish", "password: [redacted]"),
        ("used sk-" + "a1" * 12, "used [redacted]"),
        ("Bad password: too short", "Bad password: too short"),
    ],
)
def test_what_looks_like_a_secret_is_masked_and_prose_is_not(call, raised, said):
    def act() -> None:
        raise ToolError(raised)

    assert call(act).error == said


def add(a: int, b: int) -> int:
    return a + b


def test_a_tool_can_call_another_and_both_are_recorded(call):
    def twice(context: Context) -> int:
        return context.call("add", a="2", b=2)

    async def thrice(context: Context) -> int:
        return await context.acall("twice") + context.call("one")

    async def one() -> int:
        return 1

    assert call(thrice, {}, twice, add, one).result == 5
    assert [(record.name, record.parent) for record in call.run.calls] == [
        *(("add", "id_1_1"), ("twice", "id_1"), ("one", "id_1"), ("thrice", None))
    ]


@pytest.mark.parametrize(
    ("name", "said"),
    [("guarded", "only the model may call it"), ("nope", "no tool named"), ("relay", "at most 8 deep")],
)
def test_a_tool_cannot_get_round_the_checks(call, name, said):
    def relay(context: Context) -> None:
        context.call(name)

    assert said in call(relay, {}, tool(lambda: 1, name="guarded", approval=True)).error


def test_a_timed_out_tool_can_start_nothing_more(call):
    go, done, seen = threading.Event(), threading.Event(), []

    @tool(timeout=0.01)
    def late(context: Context) -> None:
        go.wait(5)
        with pytest.raises(ToolError, match="cancelled"):
            context.call("add", a=1, b=1)
        seen.append(context.cancelled)
        done.set()

    call(late, {}, add)
    go.set()
    assert done.wait(5)
    assert seen == [True]


def test_a_flood_of_progress_is_thinned_not_stored(server):
    @tool(inline=True)
    def chatty(context: Context) -> None:
        for _ in range(5000):
            context.progress("still here")

    server.play(Calls("chatty"), "ok")
    assert sum(isinstance(event, ToolProgress) for event in Agent(server.model(), [chatty]).stream("Go")) == 1000


def test_a_context_works_by_itself_for_testing_a_tool():
    context = Context("admin")
    context.progress("ignored")
    assert (context.value, context.cancelled) == ("admin", False)
    with pytest.raises(ToolError, match="only while an agent"):
        context.call("add")
