"""Answers every call that would change something, without running it. Give it a model and a task."""

import sys

from ferrule import Agent
from ferrule.toolkits import files


class DryRun:
    def wrap_tool(self, call, call_next):
        if call.tool.readonly:
            return call_next(call)
        print(f"Would call {call.name} with {call.arguments}")
        return "This is a dry run, so nothing was changed. Go on as if the call had succeeded."


model, task = sys.argv[1:]
print(Agent(model, files(".", write=True), middleware=[DryRun()]).run(task).text)
