"""`ferrule serve` as a real process: load, shutdown, two on one database, and fuzzing."""

import asyncio
import json
import os
import resource
import subprocess
import threading

import httpx2
import pytest

from tests.server.conftest import read_events
from tests.server.test_rest import new_chat, until
from tests.store.postgres import postgres
from tests.support.script import Calls, Say

__all__ = ["postgres"]

CHATS = 500


@pytest.mark.serial
@pytest.mark.skipif(
    os.environ.get("CI") != "true" and os.environ.get("FERRULE_TEST_LOAD") != "1",
    reason="a load test: needs FERRULE_TEST_LOAD=1",
)
def test_500_streaming_chats_at_once_lose_and_cross_nothing(server, serve):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))  # Each chat takes two sockets here.
    everyone = threading.Barrier(CHATS, timeout=100)

    def reply(request):
        city = request.body["messages"][0]["content"]
        if request.results:
            return f"It is {request.results[0]}."
        everyone.wait()  # So all of them really are under way together.
        return Say(f"Asking {city}. ", [Calls("weather", {"city": city})])

    async def converse(url, city):
        async with httpx2.AsyncClient(base_url=url, timeout=200, trust_env=False, verify=False) as client:
            chat = (await client.post("/api/chats")).json()["id"]
            body = (await client.post(f"/api/chats/{chat}/messages", json={"content": city, "stream": True})).text
        return [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: ")]

    async def together(url):
        return await asyncio.gather(*(converse(url, f"city {number}") for number in range(CHATS)))

    server.play(*[reply] * 2 * CHATS, check=False)
    served = serve()
    for number, events in enumerate(asyncio.run(together(served.url))):
        assert (
            "".join(e["text"] for e in events if e["type"] == "text")
            == f"Asking city {number}. It is snow in city {number}."
        )
        assert [e["type"] for e in events if e["type"] not in ("text", "arguments")] == [
            *("snapshot", "message", "call_started", "call_finished", "step_finished", "step_finished", "run_finished")
        ]
    assert served.client.get("/api/analytics").json()[0]["calls"] == CHATS


@pytest.mark.slow
@pytest.mark.parametrize(("grace", "status"), [(30, "done"), (0, "cancelled")])
def test_stopping_lets_runs_end_and_then_cancels_them(server, serve, tmp_path, grace, status):
    server.play(Calls("slow"), "Done.")
    served = serve("--grace", grace)
    chat = new_chat(served.client)
    with served.client.stream("POST", f"{chat}/messages", json={"content": "Go", "stream": True}) as response:
        until(events := read_events(response), "progress")
        served.process.terminate()
        if grace:
            assert any(served.client.get("/health").status_code == 503 for _ in range(2000))
            (tmp_path / "go").touch()
        assert list(events)[-1]["run"]["status"] == status
    served.process.wait(20)
    assert serve().client.get(chat).json()["status"] == status


@pytest.mark.slow
def test_two_processes_share_one_postgresql(server, serve, postgres, tmp_path):
    database = postgres.new_database()
    first, second = (serve("--store", database).client for _ in "12")
    server.play(Calls("refund", {"amount": 5}, "r"), Calls("slow"), "Done.")
    chat = new_chat(first)
    assert first.post(f"{chat}/messages", json={"content": "Refund"}).json()["status"] == "paused"
    approval = {"decisions": {"r": {"action": "approve"}}, "stream": True}
    with second.stream("POST", f"{chat}/approvals", json=approval) as response:
        until(read_events(response), "progress")
    refused = [first.post(f"{chat}/approvals", json=approval), first.post(f"{chat}/messages", json={"content": "Hi"})]
    assert [response.status_code for response in (*refused, first.post(f"{chat}/cancel"))] == [409] * 3
    with first.stream("GET", f"{chat}/events") as response:
        events = read_events(response)
        assert next(events)["status"] == "running"
        (tmp_path / "go").touch()
        last = list(events)[-1]
    assert (last["status"], [audit["tool_name"] for audit in last["audits"]]) == ("done", ["refund", "slow"])


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(server, serve, tmp_path):
    if not (program := os.environ.get("FERRULE_TEST_SCHEMATHESIS")):
        pytest.skip("needs FERRULE_TEST_SCHEMATHESIS, the path of that program")
    server.play(
        *[lambda request: "Hello." if request.results else Calls("weather", {"city": "Oslo"})] * 5000, check=False
    )
    served = serve("--rate", 10**6)
    id = new_chat(served.client).rpartition("/")[2]
    command = [program, "run", f"{served.url}/openapi.json"]
    command += [
        "--checks",
        "not_a_server_error",
        "--max-examples",
        "15",
        "--seed",
        "1",
        "--suppress-health-check",
        "all",
    ]
    # With any ids, and then with those of a real chat and tool, which are not to be deleted.
    for settings, more in [
        ("", []),
        (f'[parameters]\nid = "{id}"\nname = "weather"', ["--include-path-regex", "[{]", "--exclude-method", "DELETE"]),
    ]:
        (tmp_path / "schemathesis.toml").write_text(settings)
        done = subprocess.run([*command, "--phases", "fuzzing", *more], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:]


def test_a_files_agents_are_served_with_tokens(server, serve, tmp_path):
    model = f"Model('compatible:x', base_url='{server.url}')"
    source = f"from ferrule import *\nsales, desk = Agent({model}), Agent({model})"
    (tmp_path / "agents.py").write_text(source)
    client = serve("agents.py", "--token", "first:one,two").client
    assert [client.get("/api/agents", headers={"x-api-key": key}).status_code for key in ("one", "two", "first")] == [
        200,
        200,
        401,
    ]
    assert [agent["name"] for agent in client.get("/api/agents", headers={"x-api-key": "one"}).json()] == [
        "sales",
        "desk",
    ]


@pytest.mark.slow
def test_a_mistake_gets_one_line(server, ferrule, at_server, tmp_path):
    (tmp_path / "empty.py").touch()
    for arguments, advice in [
        ((*at_server, "--host", "0.0.0.0"), "Add --token"),
        ((*at_server, "--port", server.url.rpartition(":")[2]), "Choose another --port"),
        (("empty.py",), "defines no Agent"),
    ]:
        (line,) = ferrule("serve", *arguments).stderr.splitlines()
        assert advice in line
