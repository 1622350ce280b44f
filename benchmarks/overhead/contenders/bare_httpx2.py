import json
from functools import cache

import httpx2

from benchmarks.overhead.contenders.by_hand import Loop

PATH = "/v1/chat/completions"


def build(url, tools):
    return cache(lambda kind: kind(base_url=url, timeout=300, verify=False, trust_env=False)), tools


def hear(loop, line):
    for choice in json.loads(line.removeprefix("data: "))["choices"] if line.endswith("}") else ():
        message = choice.get("message") or choice["delta"]
        (call,) = message.get("tool_calls") or [{"function": {}}]
        loop.hear(message.get("content"), call.get("id"), **call["function"])


def run(agent, prompt, stream=False):
    client, loop = agent[0](httpx2.Client), Loop(agent[1], prompt)
    while loop.answer is None:
        with client.stream("POST", PATH, json=loop.body | {"stream": stream}) as response:
            for line in response.iter_lines():
                hear(loop, line)
        loop.end_step()
    return loop.answer


async def arun(agent, prompt, stream=False):
    client, loop = agent[0](httpx2.AsyncClient), Loop(agent[1], prompt)
    while loop.answer is None:
        async with client.stream("POST", PATH, json=loop.body | {"stream": stream}) as response:
            async for line in response.aiter_lines():
                hear(loop, line)
        loop.end_step()
    return loop.answer


def stream(agent, prompt):
    return run(agent, prompt, stream=True)


def astream(agent, prompt):
    return arun(agent, prompt, stream=True)
