"""Adds the prefix `generate:` for the plain-text completion API of an Ollama server. Give it a model and a question."""

import sys

import httpx2

from ferrule import Agent, Reply, Usage, register_provider


class Generate:
    supports_tools = False  # So Ferrule describes the tools in the prompt, and reads the calls out of the text.

    def __init__(self, name, settings):
        self.name, self.client = name, httpx2.Client(base_url=settings.base_url, timeout=settings.timeout)

    def respond(self, request):
        prompt = "\n\n".join(f"{message.role}: {message.content}" for message in request.messages)
        body = {"model": self.name, "system": request.instructions, "prompt": prompt, "stream": False}
        said = self.client.post("/api/generate", json=body).raise_for_status().json()
        return Reply(said["response"], usage=Usage(said["prompt_eval_count"], said["eval_count"]))


register_provider("generate", Generate, base_url="http://127.0.0.1:11434")
print(Agent(sys.argv[1]).run(sys.argv[2]).text)
