"""A guide that answers from a database, about the one project that its context names.

Try: python examples/guide.py ollama:granite4 "Which run was best?"
"""

import sqlite3
import sys
from dataclasses import dataclass
from pathlib import Path

from ferrule import Agent, Context, tool


@dataclass
class Workspace:
    database: sqlite3.Connection
    project: int

    def rows(self, query: str, *values: object) -> list[dict]:
        return [dict(row) for row in self.database.execute(query, (self.project, *values))]


query = tool(readonly=True, inline=True)  # A sqlite3 connection belongs to its thread.


@query
def get_workflow_state(context: Context[Workspace]) -> dict:
    """The project's name, and the stage that it has reached."""
    return context.value.rows("SELECT name, stage FROM projects WHERE id = ?")[0]


@query
def get_problem_spec(context: Context[Workspace]) -> dict:
    """What the project is to achieve, and within which constraints."""
    return context.value.rows("SELECT goal, constraints FROM projects WHERE id = ?")[0]


@query
def get_world_model(context: Context[Workspace]) -> list[dict]:
    """The facts that the project's model of the world holds."""
    return context.value.rows("SELECT entity, fact FROM facts WHERE project = ?")


@query
def list_runs(context: Context[Workspace], limit: int = 10) -> list[dict]:
    """The project's latest runs, with their scores."""
    return context.value.rows("SELECT id, status, score FROM runs WHERE project = ? ORDER BY id DESC LIMIT ?", limit)


@query
def get_chat_history(context: Context[Workspace], limit: int = 10) -> list[dict]:
    """What was last said about the project, the latest first."""
    return context.value.rows("SELECT role, text FROM notes WHERE project = ? ORDER BY rowid DESC LIMIT ?", limit)


model, question = sys.argv[1:]
database = sqlite3.connect(":memory:")
database.row_factory = sqlite3.Row
database.executescript(Path(__file__).with_suffix(".sql").read_text())
tools = [get_workflow_state, get_problem_spec, get_world_model, list_runs, get_chat_history]
guide = Agent(model, tools, instructions="Guide the user through their project. Look facts up; never guess.")
print(guide.run(question, context=Workspace(database, project=1)).text)
