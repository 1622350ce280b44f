"""The four methods that start a run, and a check of the history that it leaves."""

import asyncio


async def _collect(events):
    return [event async for event in events]


def collect(events):
    return asyncio.run(_collect(events))


RUN_METHODS = {
    "run": lambda agent, prompt, **options: agent.run(prompt, **options),
    "arun": lambda agent, prompt, **options: asyncio.run(agent.arun(prompt, **options)),
    "stream": lambda agent, prompt, **options: list(agent.stream(prompt, **options))[-1],
    "astream": lambda agent, prompt, **options: collect(agent.astream(prompt, **options))[-1],
}


def require_valid_history(messages):
    """Each call is followed at once by its one result."""
    waiting = []
    for message in messages:
        if message.role == "tool":
            assert message.tool_call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [call.id for call in message.tool_calls]
    assert not waiting
    ids = [call.id for message in messages for call in message.tool_calls]
    assert len(ids) == len(set(ids))
