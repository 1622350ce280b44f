"""The smallest agent. Try: python examples/calculator.py ollama:granite4 "What is 17% of 2,340?\""""

import sys

from ferrule import Agent
from ferrule.toolkits import calculator

model, question = sys.argv[1:]
run = Agent(model, [calculator], instructions="Use the calculator for all arithmetic.").run(question)
for call in run.calls:
    print(call.arguments, "=", call.result if call.success else call.error)
print(run.text)
