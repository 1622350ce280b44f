"""The loop that the two floors share. It checks nothing and records nothing."""

import json

PARAMETERS = {
    "type": "object",
    "properties": {
        "number": {"type": "integer", "description": "Which one."},
        "note": {"type": "string", "description": "Why it is wanted."},
        "exact": {"type": "boolean", "description": "Whether a near match is wrong."},
    },
    "required": ["number", "note"],
}


class Loop:
    def __init__(self, tools, prompt):
        self.tools = {tool.__name__: tool for tool in tools}
        functions = [
            {"name": name, "description": "Look something up.", "parameters": PARAMETERS} for name in self.tools
        ]
        declared = [{"type": "function", "function": function} for function in functions]
        self.body = {"model": "scripted", "tools": declared, "messages": [{"role": "user", "content": prompt}]}
        self.answer, self.call, self.pieces = None, None, []

    def hear(self, text, id=None, name=None, arguments=None):
        self.call = (id, name) if id else self.call
        self.pieces.append(text or arguments or "")

    def end_step(self):
        said, call, self.call, self.pieces = "".join(self.pieces), self.call, None, []
        if call is None:
            self.answer = said
            return
        id, name = call
        self.body["messages"] += [
            {
                "role": "assistant",
                "tool_calls": [{"id": id, "type": "function", "function": {"name": name, "arguments": said}}],
            },
            {"role": "tool", "tool_call_id": id, "content": self.tools[name](**json.loads(said))},
        ]
