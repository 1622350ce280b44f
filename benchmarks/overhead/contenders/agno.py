from agno.agent import Agent
from agno.models.openai import OpenAIChat


def build(url, tools):
    return Agent(model=OpenAIChat(id="scripted", base_url=f"{url}/v1", api_key="unused"), tools=tools, telemetry=False)


def run(agent, prompt):
    return agent.run(prompt).content


async def arun(agent, prompt):
    return (await agent.arun(prompt)).content


def stream(agent, prompt):
    return "".join(event.content or "" for event in agent.run(prompt, stream=True) if event.event == "RunContent")


async def astream(agent, prompt):
    return "".join(
        [event.content or "" async for event in agent.arun(prompt, stream=True) if event.event == "RunContent"]
    )
