from dataclasses import fields

from ferrule import Agent, Tool, tool
from ferrule.testing import ScriptedModel
from ferrule.tools.options import Options, ToolOptions


def test_the_decorator_takes_every_option_that_a_tool_has():
    assert Options.__annotations__.keys() == {field.name for field in fields(ToolOptions)}
    assert issubclass(Tool, ToolOptions)


def test_a_long_series_of_different_tool_sets_is_served():
    def is_on(number):
        return lambda context: context == number

    tools = [tool(lambda number=number: number, name=f"tool_{number}", when=is_on(number)) for number in range(70)]
    agent = Agent(
        ScriptedModel(lambda messages: "Done." if len(messages) > 1 else {"name": messages[0].content}), tools
    )
    assert [agent.run(f"tool_{number}", context=number).calls[0].result for number in (*range(70), 0)] == [
        *range(70),
        0,
    ]
