"""Keeps e-mail addresses from the provider. The history keeps them. Give it a model and a question."""

import re
import sys
from dataclasses import replace

from ferrule import Agent

ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(\.[\w-]+)+")


class MaskEmails:
    inherited = True  # It also covers this agent's specialists.

    def wrap_model(self, request, call_next):
        messages = [replace(each, content=ADDRESS.sub("[e-mail]", each.content)) for each in request.messages]
        return call_next(request.replace(messages=messages, instructions=ADDRESS.sub("[e-mail]", request.instructions)))


model, question = sys.argv[1:]
print(Agent(model, middleware=[MaskEmails()]).run(question).text)
