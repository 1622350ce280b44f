from ferrule import Agent, Model, TextDelta


def build(url, tools, spec="openai:scripted", base="/v1", **options):
    return Agent(Model(spec, base_url=url + base, api_key="unused", **options), tools, max_steps=1000)


def run(agent, prompt):
    return agent.run(prompt).text


async def arun(agent, prompt):
    return (await agent.arun(prompt)).text


def stream(agent, prompt):
    return "".join(event.text for event in agent.stream(prompt) if isinstance(event, TextDelta))


async def astream(agent, prompt):
    return "".join([event.text async for event in agent.astream(prompt) if isinstance(event, TextDelta)])
