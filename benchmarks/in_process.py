"""A three-step run in process, against a plain transformers `generate` loop that makes the same calls.

Usage: python benchmarks/in_process.py [ROUNDS]
"""

import json
import re
import sys
import time
from statistics import median

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ferrule import Agent
from ferrule.models.dialects.table import declaration
from ferrule.models.local.loading import load

MODEL = "ibm-granite/granite-4.0-350m"
QUESTION = "Find the customer with the email ada@example.com, then list the orders for that customer's id."


def find_customer(email: str) -> dict:
    """Find a customer's id by email address."""
    return {"customer_id": "C-48213"}


def list_orders(customer_id: str) -> list:
    """List a customer's orders. The id comes from find_customer."""
    return [{"item": "brass ferrule", "quantity": 12}]


# Processor time on one thread, since threads that wait for each other make any other load swamp the difference.
torch.set_num_threads(1)
agent = Agent(f"local:{MODEL}", [find_customer, list_orders], parallel_tool_calls=False)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")


def plain():
    messages, calls = [{"role": "user", "content": QUESTION}], []
    tools = {tool.name: tool for tool in agent.tools}
    declared = [declaration(tool) for tool in agent.tools]
    for _ in range(5):
        prompt = tokenizer.apply_chat_template(
            messages, tools=declared, add_generation_prompt=True, return_tensors="pt"
        )
        # Like the agent, it makes one call a step.
        ends = [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("</tool_call>")]
        tokens = model.generate(**prompt, max_new_tokens=200, do_sample=False, eos_token_id=ends)
        text = tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        if not (written := re.search(r"<tool_call>(.*?)</tool_call>", text, re.S)):
            break
        call = json.loads(written[1])
        if isinstance(call["arguments"], str):  # Without a grammar, the model may encode them twice.
            call["arguments"] = json.loads(call["arguments"])
        calls.append((call["name"], call["arguments"]))
        messages.append({"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call}]})
        messages.append({"role": "tool", "content": json.dumps(tools[call["name"]](**call["arguments"]))})
    return calls, text


def warm():
    run = agent.run(QUESTION)
    return [(call.name, call.arguments) for call in run.calls], run.text


def cold():
    load("local", MODEL).idle.clear()
    return warm()


def main(rounds):
    calls, _ = cold()  # Loads the weights.
    seconds = {plain: [], cold: [], warm: []}
    for _ in range(rounds):
        for way, taken in seconds.items():
            started = time.process_time()
            made, text = way()
            taken.append(time.process_time() - started)
            if made != calls or len(calls) != 2:
                sys.exit(f"{way.__name__} called {made} and Ferrule {calls}, so there is nothing to compare.")
            print(f"{way.__name__:5} {taken[-1]:5.2f} s  {text!r}")
    for way in (cold, warm):
        print(f"Ferrule, {way.__name__} cache: {median(seconds[plain]) / median(seconds[way]):.2f} times as fast")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
