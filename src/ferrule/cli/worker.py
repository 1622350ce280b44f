"""`ferrule worker`: does queued runs."""

import os
import signal
import socket
import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ferrule.agent.agent import Agent
from ferrule.cli import options
from ferrule.cli.logs import set_up_logging
from ferrule.cli.screen import note
from ferrule.errors import FerruleError
from ferrule.tools.discovery import import_file


def worker(
    file: Annotated[Path, Argument(help="A Python file that defines agents with a PostgreSQL store.")],
    name: Annotated[str | None, Option(help="Unique, and the same after a restart. Default: the host's name.")] = None,
    concurrency: Annotated[int, Option(min=1, help="Runs at a time, for each agent.")] = 8,
    take_over: Annotated[list[str] | None, Option(help="The name of a worker that is gone for good.")] = None,
    grace: Annotated[int, Option(min=0, help="Seconds that runs get to end when the worker is stopped.")] = 30,
    verbose: options.Verbose = False,
    log_file: options.LogFile = None,
) -> None:
    """Do queued runs until stopped."""
    from ferrule.integrations.dbos import start_worker, stop_worker

    set_up_logging(verbose, log_file)
    found = (member for member in vars(import_file(file)).values() if isinstance(member, Agent) and member.store)
    if not (agents := list(dict.fromkeys(found))):
        raise FerruleError(f'{file} has no agent with a store. Define one: Agent(..., store="postgresql://...").')
    name, stopping = name or socket.gethostname(), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    start_worker(agents, name, concurrency, take_over or ())
    note(f"The worker {name} is ready for {', '.join(agent.name for agent in agents)}.")
    stopping.wait()
    stop_worker(grace)
    os._exit(0)  # Runs that are still going are left to the next start, as after a crash.
