"""The scripted model, in a process of its own. The prompt says what it is to do."""

import json
import re
import sys
from functools import cache

from benchmarks.overhead.script import PIECE, result_of
from tests.support.apis import api_at
from tests.support.script import Calls, Raw, Say, failure
from tests.support.server import ScriptedServer

_BLOCK = 16_384


class Planned(ScriptedServer):
    def answer(self, request):
        if not (plan := re.search(rb"PLAN (\w+) (\d+)", request.raw)):
            return failure(404, "no plan")
        kind, size = plan[1].decode(), int(plan[2])
        answered = len(re.findall(rb"result of call \d+\.", request.raw))
        if answered and result_of(answered - 1).encode() not in request.raw:
            return failure(400, "a result came back changed")
        response = api_at(request.path).respond(_said(kind, size, answered), request, {})
        if isinstance(response.body, dict):
            return response
        data = response.body if isinstance(response.body, bytes) else response.body.encode()
        return Raw([data[at : at + _BLOCK] for at in range(0, len(data), _BLOCK)], content_type=response.content_type)


@cache
def _said(kind, size, answered):
    if kind == "text":
        return Say("word " * size, piece=len("word "))
    if answered == (size if kind == "steps" else 1):
        return Say("done")
    arguments = {"number": answered, "note": "note" if kind == "steps" else "x" * size}
    if kind == "written":
        return Say(f"<tool_call>{json.dumps({'name': 'tool_0', 'arguments': arguments})}</tool_call>", piece=PIECE)
    return Say(calls=[Calls(f"tool_{answered % 10}", arguments, f"call_{answered}")], piece=PIECE)


if __name__ == "__main__":
    print(Planned().url, flush=True)
    sys.stdin.read()  # Until the benchmark ends.
