"""Sends short questions to a cheaper model. Give it the large model, the small model and a question."""

import sys

from ferrule import Agent, Model


class CheaperModel:
    def __init__(self, model: Model, longest: int = 200):
        self.model, self.longest = model, longest

    def wrap_model(self, request, call_next):
        question = next(message for message in reversed(request.messages) if message.role == "user")
        is_short = len(question.content) <= self.longest
        return call_next(request.replace(model=self.model) if is_short else request)


large, small, question = sys.argv[1:]
print(Agent(large, middleware=[CheaperModel(Model(small))]).run(question).text)
