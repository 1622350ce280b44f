"""A guard or an approval rule that fails, or does not fit its tool, lets no call through."""

import json
import re
import warnings
from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from ferrule import Agent, Deny, FerruleError, Policy, Tool, fixed, tool
from tests.support.script import Calls

ARGUMENTS = {"order_id": 7, "note": "rm -rf", "force": True, "items": ["/etc/passwd"], "details": {"total": 500}}


def refund(order_id: int, note: str, force: bool, items: list[str], details: dict) -> str:
    return f"ran with {items}"


def outcome(server, function, arguments=ARGUMENTS, policy=None):
    agent = Agent(server.model(), [function], policy=policy)
    server.play(Calls(agent.tools[0].name, arguments), "ok")
    run = agent.run("Go")
    return "asked" if run.pending else run.calls[0].result if run.calls[0].success else "refused"


def ways(term, rule):
    """On the tool, and in a policy by name and by pattern."""
    yield lambda: (tool(refund, **{term: rule}), None)
    for name in ("refund", "ref*"):
        yield lambda name=name: (refund, Policy(tools={name: {term: rule}}))


def swallowing(order):
    try:
        return order > 100
    except TypeError:
        return False


MISNAMED = [
    lambda order: order == 7,
    lambda order: order in (7, 8),
    lambda order: order in {7, 8},
    lambda order: str(order) == "7",
    lambda order: isinstance(order, int) and order > 5,
    lambda args: args == 7,
    lambda forced: forced is True,
    lambda flag: not flag,
    lambda text: "rm" in text,
    lambda text: text.startswith("rm"),
    lambda paths: any(path.startswith("/etc") for path in paths),
    lambda paths: len(paths) == 1,
    lambda detail: detail.get("total", 0) > 100,
    lambda args: args.get("orderid", 0) == 7,
    lambda args: args["amount"] > 5,
    lambda args: args["note"] > 5,
    swallowing,
]


@pytest.mark.filterwarnings("ignore:.*No call will get past it")
@pytest.mark.parametrize("rule", MISNAMED)
def test_a_rule_that_takes_the_dict_for_one_argument_lets_nothing_through(server, rule):
    for way in ways("approval", rule):
        function, policy = way()
        assert outcome(server, function, policy=policy) == "asked"


@pytest.mark.filterwarnings("ignore:.*No call will get past it")
@pytest.mark.parametrize(
    "guard", [lambda order: order != 7, lambda text: "rm" not in text, lambda flag: flag, lambda args: args]
)
def test_nor_does_such_a_guard(server, guard):
    for way in ways("guard", guard):
        function, policy = way()
        assert outcome(server, function, policy=policy) == "refused"


def annotated(given: dict):
    return len(given) < 3


class Callable:
    def __call__(self, given):
        return given["order_id"] == 8


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rule",
    [
        lambda args: args["order_id"] == 8,
        lambda order: order["order_id"] == 8,
        lambda a: a.get("amount", 0) > 100,
        lambda a: "force" not in a,
        lambda a: any(value == 8 for value in a.values()),
        lambda a: "sudo" in json.dumps(a),
        lambda a: dict(**a)["order_id"] == 8,
        lambda a: a == {},
        lambda arguments: "sudo" in str(arguments),
        lambda x: False,
        lambda: False,
        lambda order_id, limit=8: order_id == limit,
        lambda order_id, **rest: order_id == 8,
        annotated,
        Callable(),
    ],
)
def test_a_rule_that_fits_is_obeyed(server, rule):
    for way in ways("approval", rule):
        function, policy = way()
        assert outcome(server, function, policy=policy).startswith("ran")


@pytest.mark.parametrize(
    ("term", "rule"),
    [
        ("approval", lambda order, note: order == 7),
        ("approval", lambda note, orderid=0: orderid == 7),
        ("approval", lambda order, **rest: order == 7),
        ("guard", lambda note, order_di=0: True),
        ("guard", {"orderid": {"maximum": 5}}),
    ],
)
def test_a_rule_that_cannot_fit_is_named_at_definition(server, term, rule):
    own, by_name, by_pattern = ways(term, rule)
    with pytest.raises(FerruleError, match="Did you mean order_id"):
        own()
    with pytest.raises(FerruleError, match="Did you mean order_id"):
        outcome(server, refund, policy=by_name()[1])
    with pytest.warns(UserWarning, match="Did you mean order_id"):
        assert outcome(server, refund, policy=by_pattern()[1]) in ("asked", "refused")


def test_a_likely_slip_in_a_rules_one_parameter_is_warned_of():
    with pytest.warns(UserWarning, match="takes 'order'.*Did you mean order_id"):
        tool(refund, approval=lambda order: order == 7)
    with pytest.raises(FerruleError, match="no signature"):
        tool(refund, guard=dict)


def test_a_pattern_may_bound_a_parameter_that_only_some_tools_have(server):
    with warnings.catch_warnings(action="error"):
        policy = Policy(tools={"*": {"guard": {"amount": {"maximum": 1}}}})
        assert outcome(server, refund, policy=policy).startswith("ran")


def test_a_rule_knows_hidden_aliased_and_undeclared_arguments(server):
    def pay(amount: int = Field(alias="sum"), account: str = "main") -> str:
        return "ran"

    guarded = tool(fixed(pay, account="side"), guard=lambda amount, account: amount < 9 and account == "side")
    assert [outcome(server, guarded, {"sum": amount}) for amount in (5, 50)] == ["ran", "refused"]
    free = Tool.from_schema("free", "", {"type": "object"}, lambda **_: "ran", approval=lambda amount: amount > 9)
    assert [outcome(server, free, given) for given in ({"amount": 5}, {"amount": 50}, {})] == ["ran", "asked", "asked"]


async def later():
    return False


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize(
    "verdict", [later, lambda: (False, "no"), lambda: ValueError("no"), Deny, lambda: iter([]), str]
)
def test_only_a_yes_from_a_guard_is_a_yes(server, verdict):
    assert outcome(server, tool(refund, guard=lambda: verdict())) == "refused"
    assert outcome(server, tool(refund, guard=lambda note: re.match("rm", note))).startswith("ran")


class Line(BaseModel):
    price: Decimal


@dataclass
class Fee:
    price: Decimal


PRICE = {"properties": {"price": {"maximum": 100}}}


@pytest.mark.parametrize(
    ("annotation", "bound", "within", "beyond"),
    [
        (Decimal, {"maximum": 100}, "100.00", "100.000000000000000001"),
        (int | str, {"maximum": 100}, 5, "5000"),
        (list[Decimal], {"items": {"anyOf": [{"maximum": 100}, True]}, "maxItems": 1}, [5], [5, 6]),
        (list[Line], {"items": PRICE}, [{"price": 5}], [{"price": 500}]),
        (Fee, PRICE, {"price": 5}, {"price": 500}),
    ],
)
def test_a_bound_holds_whatever_type_the_value_has(server, annotation, bound, within, beyond):
    def pay(amount):
        return "ran"

    pay.__annotations__ = {"amount": annotation}
    guarded = tool(pay, guard={"amount": bound})
    assert [outcome(server, guarded, {"amount": amount}) for amount in (within, beyond)] == ["ran", "refused"]


@pytest.mark.parametrize("term", ["guard", "approval"])
def test_a_rule_cannot_change_what_runs(server, term):
    def rule(items):
        items.append("more")
        return term == "guard"

    assert outcome(server, tool(refund, **{term: rule})) == "ran with ['/etc/passwd']"
