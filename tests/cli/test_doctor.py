import re

from tests.support.script import Calls, Say, failure


def competent(request):
    if not request.results:
        items = re.findall("hammer|chisel", request.body["messages"][0]["content"])
        return Say(calls=[Calls("stock", {"item": item}) for item in items])
    if b"final_answer" in request.raw:
        return Calls("final_answer", {"in_stock": int(request.results[0])})
    return " and ".join(request.results)


def test_a_model_that_calls_tools_passes(server, ferrule, at_server):
    server.play(*[competent] * 8)
    done = ferrule("doctor", *at_server)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "4 of 4 checks passed; 120 tokens.")


def test_each_way_of_failing_is_named(server, ferrule, at_server):
    server.play("About 40.", competent, "About 40.", Calls("stock", {"item": "hammer"}), "One.", failure(400, "no"))
    done = ferrule("doctor", *at_server)
    assert done.returncode == 1
    for line, problem in zip(
        done.stdout.splitlines()[1:5], ["made no call", "does not give", "left out 1", "400"], strict=True
    ):
        assert problem in line


def test_a_bad_key_gets_one_line(server, ferrule, at_server):
    server.play(failure(401, "bad key"))
    done = ferrule("doctor", *at_server)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
