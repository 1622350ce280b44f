from functools import cache

import openai

from benchmarks.overhead.contenders.by_hand import Loop


def build(url, tools):
    return cache(lambda kind: kind(base_url=f"{url}/v1", api_key="unused").chat.completions.create), tools


def hear(loop, response, part):
    for message in (getattr(choice, part) for choice in response.choices):
        (call,) = message.tool_calls or [None]
        loop.hear(message.content, *((call.id, call.function.name, call.function.arguments) if call else ()))


def run(agent, prompt, stream=False):
    create, loop = agent[0](openai.OpenAI), Loop(agent[1], prompt)
    while loop.answer is None:
        response = create(**loop.body, stream=stream)
        for piece in response if stream else [response]:
            hear(loop, piece, "delta" if stream else "message")
        loop.end_step()
    return loop.answer


async def arun(agent, prompt, stream=False):
    create, loop = agent[0](openai.AsyncOpenAI), Loop(agent[1], prompt)
    while loop.answer is None:
        response = await create(**loop.body, stream=stream)
        if stream:
            async for piece in response:
                hear(loop, piece, "delta")
        else:
            hear(loop, response, "message")
        loop.end_step()
    return loop.answer


def stream(agent, prompt):
    return run(agent, prompt, stream=True)


def astream(agent, prompt):
    return arun(agent, prompt, stream=True)
