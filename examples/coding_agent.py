"""Edits the files in the current folder, and asks before it runs a command.

Try: python examples/coding_agent.py anthropic:claude-sonnet-5-6 "Make the failing test pass."
"""

import sys

from ferrule import Agent, Approve, Deny, Hooks
from ferrule.toolkits import files, shell

model, task = sys.argv[1:]
chat = Agent(
    model,
    [*files(".", write=True), shell(["python -m unittest", "python -m pytest", "git diff", "git status"])],
    instructions="Read before you edit, change as little as you can, and run the tests afterwards.",
    hooks=Hooks(on_tool_result=lambda call: print("✓" if call.success else "✗", call.name)),
).chat()
run = chat.ask(task)
while run.pending:
    answers = {call.id: input(f"Run {call.arguments['command']!r}? [y/N] ") for call in run.pending}
    run = chat.resume({id: Approve() if answer.lower() == "y" else Deny() for id, answer in answers.items()})
print(run.text)
