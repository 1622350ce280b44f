"""One module for each API: its rules (`check`), its replies (`respond`) and how to read a request (`results`)."""

import re

from tests.support.apis import anthropic, assistants, bedrock, chat, gemini, ollama, responses

APIS = {
    "chat": chat,
    "responses": responses,
    "anthropic": anthropic,
    "gemini": gemini,
    "bedrock": bedrock,
    "ollama": ollama,
    "assistants": assistants,
}


def api_at(path):
    return next(api for api in APIS.values() if re.search(api.ROUTE, path))
