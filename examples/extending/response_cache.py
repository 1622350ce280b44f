"""Answers a request that was made before without asking the model again. Give it a model and a question."""

import sys

from ferrule import Agent


class ResponseCache:
    def __init__(self):
        self.replies = {}

    def wrap_model(self, request, call_next):
        said = tuple((each.role, each.content, each.images, repr(each.tool_calls)) for each in request.messages)
        key = request.model, request.instructions, request.tools, request.tool_choice, said
        if key not in self.replies:
            self.replies[key] = call_next(request)
        return self.replies[key]


agent = Agent(sys.argv[1], middleware=[ResponseCache()])
for run in agent.run(sys.argv[2]), agent.run(sys.argv[2]):
    print(run.text, f"({run.usage.total_tokens} tokens)")
