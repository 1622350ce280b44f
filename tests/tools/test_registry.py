import sys
from types import ModuleType

import pytest
from pydantic import SecretStr

from ferrule import Agent, Approve, FerruleError, Model, Policy, Registry, Tool, ToolError, chain, fixed, prefixed, tool
from tests.support.script import Calls


def named(name, result=None, **options):
    return tool(lambda: result, name=name, **options)


def names(tools):
    return [each.name for each in tools]


def offered(request):
    return [declared["function"]["name"] for declared in request.body.get("tools", ())]


def test_the_highest_current_version_is_used_unless_one_is_pinned():
    versions = [named("a", version, version=version) for version in ("1.9", "1.10", "1.10rc1")]
    registry = Registry([*versions, named("a", "2", version="2", deprecated=True)])
    assert (registry.get("a")(), len(registry), "a" in registry) == ("1.10", 1, True)
    registry.pin("a", "1.9")
    assert [each() for each in registry] == ["1.9"]
    with pytest.raises(FerruleError, match=r"no version '3'. It has: 1\.9"):
        registry.pin("a", "3")


@pytest.mark.parametrize("versions", [(None, None), ("1", "1"), ("1", None), (None, "1")])
def test_a_name_clash_is_an_error(versions):
    with pytest.raises(FerruleError, match="Two tools are named a"):
        Registry(named("a", version=version) for version in versions)


def test_a_deprecated_tool_warns_and_still_runs(call):
    with pytest.warns(DeprecationWarning, match="old 1 is deprecated. Use new."):
        assert call(named("old", 1, version="1", deprecated="Use new.")).result == 1


def test_selection_by_name_category_and_metadata(monkeypatch):
    tools = [named("add", category="Math", metadata={"team": "a"}), named("read", category="files"), named("plain")]
    registry = Registry(tools)
    assert names(registry.select("category:math", "pl*")) == ["add", "plain"]
    assert names(registry.select(team="a")) == ["add"]
    monkeypatch.setenv("TOOL_CATEGORIES", " math, FILES,")
    assert (names(Registry(tools)), names(Registry(tools, categories=["files"]))) == (["add", "read"], ["read"])
    with pytest.warns(UserWarning, match="category 'fils'. Did you mean files"):
        assert not Registry(tools, categories=["fils"])
    with pytest.raises(FerruleError, match="Did you mean read"):
        registry.get("raed")


def test_discovery_from_a_file_a_module_and_entry_points(tmp_path, monkeypatch):
    (tmp_path / "shop_kit.py").write_text("def stock(): ...\nBUNDLE = [stock]\n")
    package = tmp_path / "shop_kit-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: shop-kit\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[ferrule.tools]\nshop = shop_kit:BUNDLE\n")
    monkeypatch.syspath_prepend(tmp_path)
    for source in (tmp_path / "shop_kit.py", str(tmp_path / "shop_kit.py"), "shop_kit", None):
        assert names(Registry().discover(source)) == ["stock"]
    assert names(Registry().discover(sys.modules.pop("shop_kit"))) == ["stock"]
    assert not Registry().discover(ModuleType("empty"))
    with pytest.raises(FerruleError, match="Cannot load tools from the module absent"):
        Registry().discover("absent")


def test_the_set_depends_on_the_context_and_changes_between_steps(server, drive):
    registry = Registry([named("admin", when=lambda user: user == "root")])

    @registry.add
    def log_in() -> None:
        registry.remove("log_in")
        registry.add(named("account", "yours"))

    @registry.add_source
    async def personal(user):
        return [greeting] if user == "guest" else None

    greeting = named("greet")
    server.play(Calls("admin"), Calls("log_in"), Calls("account"), "ok", "ok")
    agent = Agent(server.model(), registry)
    assert [call.success for call in drive(agent, "Go", context="guest").calls] == [False, True, True]
    drive(agent, "Go", context="root")
    assert [*map(offered, server.requests[1:])] == [
        ["log_in", "greet"],
        *[["account", "greet"]] * 2,
        ["admin", "account"],
    ]
    assert names(agent.tools) == ["admin", "account"]


@pytest.mark.parametrize("error", [KeyError, FerruleError("when= of a raised")])
def test_a_failing_condition_is_the_callers_mistake(server, error):
    def when(_):
        raise error

    with pytest.raises(FerruleError, match="when= of a raised"):
        Agent(server.model(), [named("a", when=when)]).run("Go")


@tool(aliases={"who": "user", "q": "text"}, examples=[{"user": "a", "text": "b", "key": "c"}])
def search(user: str, text: str, key: SecretStr, limit: int = 5) -> str:
    return f"{user} {text} {limit} {key.get_secret_value()}"


def test_fixed_and_hidden_arguments_are_neither_shown_nor_settable(call):
    mine = fixed(search, "limit", user="one", key=SecretStr("open-sesame"))
    assert (list(mine.parameters["properties"]), "user" in mine.description) == (["text"], False)
    record = call(mine, {"q": "x"})
    assert (record.result, record.audit["result_summary"]) == ("one x 5 open-sesame", "one x 5 [redacted]")
    for name in ("user", "who", "limit"):
        assert "unknown argument" in call(mine, {"text": "x", name: "1"}).error
    anything = Tool.from_schema("a", "", {"properties": {"user": {}}, "additionalProperties": True}, dict)
    assert "unknown argument 'user'" in call(fixed(anything, user="one"), {"user": "two"}).error


def pair(text: str) -> dict:
    return {"a": len(text), "b": 2}


def divide(a: int, b: int = 0) -> float:
    if not b:
        raise ToolError("Not by zero.")
    return a / b


def test_a_chain_passes_each_result_on_and_records_each_step(call):
    record = call(chain(pair, divide, tool(lambda value: -value, name="negate")), {"text": "four"})
    assert (record.name, record.result) == ("pair_then_divide_then_negate", -2)
    assert [(each.name, each.parent) for each in call.run.calls[:2]] == [("pair", record.id), ("divide", record.id)]
    assert call(chain(pair, named("end", 1)), {"text": ""}).result == 1
    assert "Step 2 (divide) failed after earlier steps ran: Not by" in call(chain(named("one", 1), divide)).error


def test_a_policy_reaches_into_a_chain(server):
    steps = chain(pair, divide, name="both")
    assert not Agent(server.model(), [steps], policy=Policy(deny=["divide"])).tools
    server.play(Calls("both", {"text": "four"}, "c"), "ok")
    agent = Agent(server.model(), [steps], policy=Policy(tools={"divide": {"approval": True}}))
    assert agent.resume(agent.run("Go"), {"c": Approve()}).calls[-1].result == 2


def test_a_chain_is_offered_only_where_all_its_steps_are(call):
    steps = chain(pair, tool(divide, when=lambda user: user == "root"))
    assert [call(steps, {"text": "a"}, pair, context=user).success for user in ("root", "guest")] == [True, False]


def test_prefixed_tools_keep_their_options():
    assert [(each.name, each.category) for each in prefixed("db_", [named("a", category="x")])] == [("db_a", "x")]


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: fixed(search, usr="a"), "Did you mean user"),
        (lambda: fixed(search, "user"), "has no default"),
        (lambda: Model("ollama:x").bind_tools(pair), "takes a list"),
        (lambda: chain(pair), "at least two"),
        (lambda: chain(pair, Tool.from_schema("ask")), "has no function"),
        (lambda: chain(pair, divide)(), "only in an agent"),
        (lambda: named("a", rate_limit="often"), "10/minute"),
        (lambda: named("a", rate_limit="0/s"), "10/minute"),
        (lambda: named("a", secrets="pin"), "a list of names"),
        (lambda: named("a", subprocess=True, inline=True), "cannot run in a subprocess"),
        (lambda: named("a", guard={"b": 5}), "a JSON Schema"),
        (lambda: named("a", guard={"b": {"maximum": "x"}}), "not valid JSON Schema"),
        (lambda: Agent("ollama:x", policy="ferrule.toml"), "takes a Policy"),
    ],
)
def test_a_mistake_says_what_to_do(make, advice):
    with pytest.raises(FerruleError, match=advice):
        make()
