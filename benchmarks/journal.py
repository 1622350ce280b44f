"""What the journal adds to a run, in a chat of 10,000 messages and in one of 100.

Usage: python -m benchmarks.journal [STORE_URL]
"""

import sys
import tempfile
import time
from statistics import median

from ferrule import Agent, Message, Store
from ferrule.agent.recording import Recorder
from ferrule.store.journal import Journal
from tests.support.script import Calls
from tests.support.server import ScriptedServer

ROUNDS = 40
spent = []


def timing(owner, name):
    """Counts the time in a method that reads or writes the journal."""
    method = getattr(owner, name)

    def timed(*arguments):
        began = time.perf_counter()
        try:
            return method(*arguments)
        finally:
            spent.append(time.perf_counter() - began)

    setattr(owner, name, timed)


def look(key: int) -> str:
    return "word " * 400


with tempfile.TemporaryDirectory() as folder, Store(sys.argv[1] if sys.argv[1:] else f"{folder}/chats.db") as store:
    server = ScriptedServer()
    agent = Agent(server.model(), [look], store=store)
    timing(Recorder, "collect"), timing(Journal, "append"), timing(Journal, "head"), timing(Journal, "read")
    exchange = [Message("user", "word " * 20), Message("assistant", "word " * 20)]
    times = {100: [], 10_000: []}
    long = agent.chat(history=exchange * 5000)
    for number in range(ROUNDS):
        for length, chat in (100, agent.chat(history=exchange * 50)), (10_000, long):
            server.play("Ready", Calls("look", {"key": number}), "Done", check=False)
            chat.ask("Hello")  # Which also writes the history, the first time.
            spent.clear()
            chat.ask("Look")
            times[length].append(sum(spent) * 1000)
    short, long = (median(each) for each in times.values())
    print(f"Journal time for a run with one call: {short:.2f} ms at 100 messages, {long:.2f} ms at 10,000")
    print(f"Ratio: {long / short:.2f}")
