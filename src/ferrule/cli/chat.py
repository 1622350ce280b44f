"""`ferrule chat`: a conversation in the terminal."""

import sys
from collections.abc import Callable
from contextlib import closing
from typing import TextIO

from ferrule.agent.agent import Agent
from ferrule.agent.chat import Chat
from ferrule.agent.decisions import Approve, Decisions, Deny
from ferrule.cli import options
from ferrule.cli.logs import set_up_logging
from ferrule.cli.screen import Screen, complain, note
from ferrule.cli.stdout import reserved_stdout
from ferrule.errors import FerruleError
from ferrule.messages import CallRecord
from ferrule.tools.discovery import tools_in_file
from ferrule.tools.results import Result

Reader = Callable[[str], str]

_COMMANDS = "/new starts afresh, /tools lists the tools, /exit or Ctrl-D leaves. Ctrl-C stops an answer."


def chat(
    model: options.ModelSpec = None,
    tools: options.ToolFiles = None,
    base_url: options.BaseUrl = None,
    api: options.Api = None,
    mode: options.Mode = "auto",
    instructions: options.Instructions = "",
    max_steps: options.MaxSteps = 20,
    verbose: options.Verbose = False,
    log_file: options.LogFile = None,
) -> None:
    """Talk with a model, and watch each call as it happens."""
    with reserved_stdout() as stdout:
        set_up_logging(verbose, log_file)
        agent = Agent(
            options.open_model(model, base_url=base_url, api=api, mode=mode),
            [tool for path in tools or () for tool in tools_in_file(path)],
            instructions=instructions,
            max_steps=max_steps,
        )
        note(f"Chatting with {agent.model.spec}. {_COMMANDS}")
        _converse(agent, _reader(), stdout)


def _converse(agent: Agent, read: Reader, stdout: TextIO) -> None:
    conversation = agent.chat()
    while True:
        screen = Screen(stdout, agent.tools)
        try:
            match line := read("> ").strip():
                case "/exit" | "/quit":
                    return
                case "/new":
                    conversation = agent.chat()
                case "/tools":
                    note(", ".join(tool.name for tool in agent.tools) or "There are no tools. Add some with --tools.")
                case "/help":
                    note(_COMMANDS)
                case _ if line:
                    _answer(conversation, line, screen, read)
        except EOFError:
            return
        except KeyboardInterrupt:
            screen.end_line()
            note("Stopped. Ctrl-D leaves.", "yellow")
        except FerruleError as error:
            screen.end_line()
            complain(str(error))
            if not sys.stdin.isatty():  # Nobody is there to put it right.
                sys.exit(1)


def _answer(conversation: Chat, opening: str | Decisions, screen: Screen, read: Reader) -> None:
    while opening:
        with closing(conversation.stream(opening)) as events:
            for event in events:
                screen.show(event)
        opening = {call.id: _decide(call, screen, read) for call in conversation.pending}


def _decide(call: CallRecord, screen: Screen, read: Reader) -> Approve | Deny | Result:
    note(f"? {screen.describe(call, sys.maxsize)}", "yellow")  # Whole: nobody can approve what they cannot see.
    if call.state == "needs_result":
        return Result(read("Its result: "))
    answer = read("Run it? [y, N, or a reason not to] ").strip()
    if answer.lower() in ("y", "yes"):
        return Approve()
    return Deny("" if answer.lower() in ("n", "no") else answer)


def _reader() -> Reader:
    if not sys.stdin.isatty():
        return _read_piped
    from prompt_toolkit import PromptSession

    return PromptSession[str]().prompt


def _read_piped(_: str) -> str:
    if not (line := sys.stdin.buffer.readline()):
        raise EOFError
    return line.decode("utf-8-sig", "replace").rstrip("\r\n")
