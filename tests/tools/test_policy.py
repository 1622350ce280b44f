import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule import Agent, Approve, Context, FerruleError, Policy, Registry, ToolError, chain, fixed, prefixed, tool
from tests.support.script import Calls

SPELLINGS = st.builds(
    lambda prefix, name, case: prefix + case(name),
    st.sampled_from(["", "functions.", "tools:", " "]),
    st.sampled_from(["delete_user", "deleteUser", "delete-user", "deleteuser", "tidy", "db_delete_user", "both"]),
    st.sampled_from([str, str.upper, str.title]),
)
POLICIES = [
    *({"deny": [rule]} for rule in ("delete_user", "DeleteUser", "delete_*", "category:Danger")),
    {"allow": ["look", "relay", "helper", "both"], "deny": ["delete-user"]},
    {"environments": {"live": {"deny": ["*_user"]}}, "environment": "LIVE"},
]


@given(SPELLINGS, st.sampled_from(POLICIES), st.sampled_from(["model", "tool", "specialist", "deep specialist"]))
def test_no_denied_tool_is_shown_or_runs(server, name, rules, route):
    ran = []

    @tool(category="danger", aliases={"who": "id"})
    def delete_user(id: int = 1) -> None:
        ran.append(id)

    def relay(context: Context) -> None:
        context.call(name)

    look = tool(lambda: 1, name="look")
    disguises = [tool(fixed(delete_user, id=2), name="tidy"), *prefixed("db_", [delete_user])]
    tools = [delete_user, *disguises, chain(look, delete_user, name="both"), look, relay]
    inner = Agent(server.model(), Registry(tools), policy=Policy(allow=["*"])).as_tool("helper")
    helper = Agent(server.model(), [inner]).as_tool("helper") if route == "deep specialist" else inner
    depth = {"specialist": 1, "deep specialist": 2}.get(route, 0)
    script = [
        *[Calls("helper", {"task": "Go"})] * depth,
        Calls("relay" if route == "tool" else name),
        *["ok"] * (depth + 1),
    ]

    def attempt(policy):
        server.play(*script, check=False)
        return Agent(server.model(), [*tools, helper], policy=policy).run("Go")

    run = attempt(Policy(**rules))
    assert not ran
    assert not run.audits[0]["success"]
    shown = {each["function"]["name"] for request in server.requests for each in request.body["tools"]}
    assert shown <= {"look", "relay", "helper"}
    attempt(None)
    assert ran  # So the route does lead to the tool.


def refund(amount: int, currency: str = "EUR") -> str:
    return "done"


def one_call(server, policy, arguments, function=refund):
    server.play(Calls("refund", arguments, "c"), "ok")
    agent = Agent(server.model(), [function], policy=policy)
    return agent, agent.run("Go")


def strict(amount):
    raise ToolError("Ask a manager.")


@pytest.mark.parametrize(
    ("guard", "error"),
    [
        ({"amount": {"maximum": 100}}, "greater than the maximum of 100"),
        ({"currency": {"enum": ["USD"]}}, "invalid 'currency'"),
        (lambda amount: amount <= 100, "does not allow refund with these"),
        (lambda amount: "Too much.", "Too much."),
        (lambda amount: None, "does not allow"),
        (lambda amount: 1 / 0, "does not allow"),
        (strict, "Ask a manager."),
    ],
)
def test_a_guard_sees_the_repaired_arguments(server, guard, error):
    for policy, function in (Policy(tools={"refund": {"guard": guard}}), refund), (None, tool(refund, guard=guard)):
        assert error in one_call(server, policy, {"Amount": "500"}, function)[1].calls[0].error


def test_edited_arguments_pass_the_guards_again(server):
    policy = Policy(tools={"ref*": {"guard": {"amount": {"maximum": 100}}, "approval": True}})
    agent, paused = one_call(server, policy, {"amount": 50})
    with pytest.raises(FerruleError, match="maximum of 100"):
        agent.resume(paused, {"c": Approve({"amount": 500})})
    assert agent.resume(paused, {"c": Approve({"amount": 60})}).calls[0].success


def test_a_policy_cannot_waive_a_tools_own_approval(server):
    policy = Policy(tools={"*": {"approval": False}})
    assert one_call(server, policy, {"amount": 5}, tool(refund, approval=True))[1].pending


def test_an_allowed_pattern_keeps_to_word_borders():
    tools = [tool(lambda: 1, name=name) for name in ("read_file", "readFolder", "ready_missile")]
    assert len(Agent("ollama:x", tools, policy=Policy(allow=["read_*"])).tools) == 2
    assert not Agent("ollama:x", tools, policy=Policy(allow=[])).tools


def test_a_misspelt_rule_or_guarded_parameter_is_named():
    with pytest.warns(UserWarning, match="'refnud_all' matches no tool. Did you mean refund_all"):
        Agent("ollama:x", [tool(refund, name="refund_all")], policy=Policy(deny=["refnud_all"]))
    with pytest.raises(FerruleError, match="Did you mean amount"):
        Agent("ollama:x", [refund], policy=Policy(tools={"refund": {"guard": {"amont": {"maximum": 1}}}}))


FILE = """
[policy]
deny = ["wipe"]
redact = ["email", 'ACC-\\d+']

[policy.tools.refund]
timeout = 5
rate_limit = "10/minute"
guard = { amount = { maximum = 100 } }

[policy.environments.production]
allow = ["refund", "wipe"]
tools.refund = { timeout = 2 }
"""


@pytest.mark.parametrize(
    "saved",
    [
        FILE,
        "\ufeff" + FILE,
        FILE.replace("\n", "\r\n"),
        FILE.replace("deny", "Deny").replace("rate_limit", "rate-limit"),
    ],
)
def test_a_policy_file_as_people_save_it(tmp_path, monkeypatch, saved):
    (tmp_path / "ferrule.toml").write_bytes(saved.encode())
    monkeypatch.chdir(tmp_path)

    def terms():
        tools = [refund, tool(lambda: 1, name="wipe"), tool(lambda: 1, name="look")]
        return [
            (each.name, each.timeout, each.rate_limit)
            for each in Agent("ollama:x", tools, policy=Policy.from_file()).tools
        ]

    assert terms() == [("refund", 5, "10/minute"), ("look", 120, None)]
    monkeypatch.setenv("FERRULE_ENV", "Production")
    assert terms() == [("refund", 2, "10/minute")]


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("p.toml", FILE.replace("deny", "denny"), "no key 'denny' in [policy]. Did you mean deny?"),
        ("p.toml", FILE.replace("timeout = 2", "timout = 2"), "Did you mean timeout"),
        ("p.toml", FILE.replace("maximum", "maximun"), "Did you mean maximum"),
        ("p.toml", FILE.replace("[policy]", "[polcy]"), "Did you mean policy?"),
        ("p.toml", FILE.replace("[policy]", ""), "deny belongs under [policy]"),
        ("p.toml", FILE.replace("= 5", '= "5"'), "timeout of refund must be seconds"),
        ("p.toml", FILE.replace('["wipe"]', "true"), "as a list of texts"),
        ("p.toml", FILE.replace('"email"', '"emails"'), "Did you mean email?"),
        ("p.toml", FILE.replace('"email"', '"("'), "or a regular expression"),
        ("p.toml", FILE.replace("production", "productoin"), "no environment 'production'. Did you mean productoin"),
        ("p.toml", FILE.replace("deny =", "Deny = []\ndeny ="), "given twice"),
        ("p.toml", FILE.replace("= 5", "= = 5"), "line 7"),
        ("p.toml", FILE.encode("utf-16"), "Save it as UTF-8"),
        ("p.toml", "#" * (2**20 + 1), "over 1 MiB"),
        ("p.yaml", "policy:\n  deny: [a\n", "at line 3"),
        ("p.yaml", "\x01", "control character"),
        ("p.json", '{"policy": [', "not valid JSON"),
        ("p.json", json.dumps({"policy": ["a"]}), "as a table"),
        ("p.toml", None, "Cannot read the file"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_faulty_file_is_explained(tmp_path, name, content, advice):
    if content:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(FerruleError, match=f"{name}: .*{re.escape(advice)}"):
        Policy.from_file(tmp_path / name, "production")
