"""One module for each API: its rules (`check`), its replies (`respond`) and how to read a request (`results`)."""

import re

from tests.support.apis import chat, ollama

APIS = {"chat": chat, "ollama": ollama}


def api_at(path):
    return next(api for api in APIS.values() if re.search(api.ROUTE, path))
