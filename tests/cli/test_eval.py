import json

import pytest

from tests.support.script import Calls, failure

AREA = {
    "name": "geometry.area",
    "description": "The area of a square.",
    "parameters": {"type": "dict", "properties": {"side": {"type": "float"}}, "required": ["side"]},
}


def case(id, question, **more):
    return json.dumps({"id": id, "question": [[{"role": "user", "content": question}]], "function": [AREA], **more})


def of_side(side):
    return [{"geometry.area": {"side": [side]}}]


LINES = [case("a", "Side 2 é", ground_truth=of_side(2.0)), case("b", "Side 3", ground_truth=of_side(3.0))]


def always_two(request):
    if "tools" in request.body:
        return Calls(request.body["tools"][0]["function"]["name"], {"side": 2})
    return "I would rather not."


@pytest.fixture
def cases(tmp_path):
    folder = tmp_path / "cases"
    (folder / "possible_answer").mkdir(parents=True)
    (folder / "BFCL_v4_simple_python.json").write_text(f"{case('s0', 'Side 2')}\n{case('s1', 'Side 3')}")
    answers = (json.dumps({"id": f"s{n}", "ground_truth": of_side(n + 2.0)}) for n in (1, 0))
    (folder / "possible_answer/BFCL_v4_simple_python.json").write_text("\n".join(answers))
    (folder / "BFCL_v4_irrelevance.json").write_text(case("i0", "Hello"))
    return folder


def test_modes_are_compared_and_a_second_run_asks_nothing(server, ferrule, at_server, cases):
    server.play(*[always_two] * 6)
    command = "eval", cases, *at_server, "--mode", "native,prompted", "-j", 2
    native, prompted = json.loads(ferrule(*command, "--json").stdout)["reports"]
    assert {name: score["right"] for name, score in native["categories"].items()} == {
        "simple_python": 1,
        "irrelevance": 0,
    }
    assert (native["failures"], prompted["failures"]) == ({"wrong value": 1, "unwanted call": 1}, {"no call": 2})
    assert (native["input_tokens"], native["output_tokens"], native["chosen"]) == (10, 5, ["native"])
    row = next(line for line in ferrule(*command).stdout.splitlines() if "simple_python" in line)
    assert row.split() == ["simple_python", "(2)", "50.0%", "[9-91]", "0.0%", "[0-66]"]
    assert len(server.requests) == 6


@pytest.mark.slow
def test_a_broken_run_goes_on_where_it_stopped(server, ferrule, at_server, cases, tmp_path):
    server.play(always_two, failure(401, "bad key"), always_two, always_two)
    broken = ferrule("eval", cases, *at_server)
    assert (broken.returncode, "Traceback" in broken.stderr) == (1, False)
    with (tmp_path / "ferrule-eval.jsonl").open("a") as results:
        results.write('{"version":1,"key":"half a li')
    for _ in range(2):
        assert json.loads(ferrule("eval", cases, *at_server, "--json").stdout)["reports"][0]["overall"]["cases"] == 3
    assert len(server.requests) == 4


@pytest.mark.slow
def test_skip_and_limit_make_disjoint_splits(server, ferrule, at_server, cases):
    server.play(always_two, always_two)
    for skip in (0, 1):
        assert ferrule("eval", cases, *at_server, "-c", "simple", "--limit", 1, "--skip", skip).returncode == 0
    assert {request.body["messages"][0]["content"] for request in server.requests} == {"Side 2", "Side 3"}


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_users_file_is_read_as_windows_saves_it(server, ferrule, at_server, tmp_path, encoding):
    (tmp_path / "mine.jsonl").write_bytes(("\r\n\r\n".join(LINES) + "\r\n").encode(encoding))
    server.play(always_two, always_two)
    (report,) = json.loads(ferrule("eval", "mine.jsonl", *at_server, "--json").stdout)["reports"]
    assert (report["categories"]["mine"]["right"], report["overall"]["cases"]) == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        ("", (), "is empty"),
        (f"{LINES[0]}\n{{oops", (), "line 2"),
        (f"{LINES[0]}\n{LINES[0]}", (), "used twice"),
        (case("a", "Side 2"), (), "has no answer"),
        (case("a", "Side 2", ground_truth=[{"volume": {}}]), (), "not among its functions"),
        (LINES[0], ("-c", "simple"), "Use one of: mine"),
        (LINES[0], ("--mode", "auto,guided"), "mode cannot be"),
        (LINES[0], ("--results", "mine.jsonl"), "is not a result"),
    ],
)
def test_bad_input_gets_one_line_before_any_request(ferrule, at_server, tmp_path, content, options, said):
    (tmp_path / "mine.jsonl").write_text(content)
    ended = ferrule("eval", "mine.jsonl", *at_server, *options)
    assert (ended.returncode, ended.stdout, len(ended.stderr.splitlines())) == (1, "", 1)
    assert said in ended.stderr
    assert (tmp_path / "mine.jsonl").read_text() == content
