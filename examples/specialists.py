"""A lead agent with specialists. Try: python examples/specialists.py ollama:granite4 "What is 2 to the 40th?\""""

import sys
from pathlib import Path

from ferrule import Agent, Budget, load_agents
from ferrule.toolkits import calculator, clock

model, question = sys.argv[1:]
specialists = load_agents(Path(__file__).with_suffix(".toml"), [calculator, clock], model=model)
lead = Agent(model, specialists, instructions="Hand each task to a specialist.", budget=Budget(tokens=20_000))
run = lead.run(question)
for call in run.calls:
    print(f"{call.agent or 'lead'} called {call.name}: {call.result if call.success else call.error}")
print(f"{run.text}\n{run.usage.total_tokens} tokens in all")
