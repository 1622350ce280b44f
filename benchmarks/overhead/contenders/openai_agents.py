from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)

stream = None


def build(url, tools):
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=f"{url}/v1", api_key="unused"))
    return Agent("agent", model=model, tools=list(map(function_tool, tools)))


def run(agent, prompt):
    return Runner.run_sync(agent, prompt, max_turns=1000).final_output


async def arun(agent, prompt):
    return (await Runner.run(agent, prompt, max_turns=1000)).final_output


async def astream(agent, prompt):
    events = Runner.run_streamed(agent, prompt, max_turns=1000).stream_events()
    raw = (event.data async for event in events if event.type == "raw_response_event")
    return "".join([event.delta async for event in raw if event.type == "response.output_text.delta"])
