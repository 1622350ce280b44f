"""Takes the calls out of a reply's text."""

import logging
from contextlib import aclosing
from dataclasses import replace

from ferrule.events import TextDelta
from ferrule.messages import Reply
from ferrule.models.backend import Replying, Request
from ferrule.models.dialects.parser import CallParser

log = logging.getLogger("ferrule.models")

_RECOVERED = "read a call that the model wrote as text"


async def read_calls(replying: Replying, request: Request, *, expected: bool) -> Replying:
    """`expected`: text is how this model was meant to call. Otherwise such a call is a leak, and is marked so."""
    parser = CallParser(request.tools, request.limits, expected=expected)
    fed = 0
    async with aclosing(replying):
        async for item in replying:
            if isinstance(item, TextDelta):
                fed += len(item.text)
                deltas = parser.feed(item.text)
                for delta in deltas if request.stream else ():
                    yield delta
            elif isinstance(item, Reply):
                deltas = parser.close(item.text[fed:], cut=item.finish_reason not in ("stop", "tool_calls"))
                for delta in deltas if request.stream else ():
                    yield delta
                yield _with_calls(item, parser, request, expected)
            elif request.stream:
                yield item


def _with_calls(reply: Reply, parser: CallParser, request: Request, expected: bool) -> Reply:
    text = parser.text
    if parser.quoted:
        names = [call.name for call in parser.quoted]
        log.warning("A call to %s in the reply was read as a quotation, and is not run.", ", ".join(map(repr, names)))
        reply = replace(reply, api_metadata=reply.api_metadata | {"quoted_calls": names})
    if text == reply.text and not (parser.calls or parser.doubtful):
        return reply
    made = [(call.name, call.arguments) for call in reply.tool_calls]
    found = [
        call if expected else replace(call, repairs=(_RECOVERED, *call.repairs))
        for call in (*parser.calls, *parser.doubtful)
        if (call.name, call.arguments) not in made
    ]
    if request.tool_choice == "none" or reply.finish_reason == "refusal":
        found = []
    return replace(
        reply,
        text=text,
        reasoning=reply.reasoning + parser.reasoning,
        tool_calls=(*reply.tool_calls, *found),
        finish_reason="tool_calls" if found and reply.finish_reason == "stop" else reply.finish_reason,
        native=None if found else reply.native,  # The provider's own copy of the turn lacks these calls.
    )
