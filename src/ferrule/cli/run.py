"""`ferrule run`: one question, to its answer."""

import json
import sys
from typing import Annotated, Any, TextIO

from typer import Argument, Exit

from ferrule.agent.agent import Agent
from ferrule.cli import options
from ferrule.cli.assembly import gather_tools, open_chat, open_policy, open_store
from ferrule.cli.attachments import with_attachments
from ferrule.cli.logs import set_up_logging
from ferrule.cli.screen import Screen, note
from ferrule.cli.stdout import reserved_stdout
from ferrule.errors import FerruleError
from ferrule.store.run import Run
from ferrule.tools.results import as_data

_UNFINISHED, _INTERRUPTED = 3, 130
_CALL_FIELDS = ("id", "name", "arguments", "result", "success", "error", "duration_ms", "repairs", "cached")
_USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens", "cost")


def run(
    prompt: Annotated[str, Argument(help="The question, or - to read it from standard input.")],
    model: options.ModelSpec = None,
    tools: options.ToolFiles = None,
    base_url: options.BaseUrl = None,
    api: options.Api = None,
    mode: options.Mode = "auto",
    instructions: options.Instructions = "",
    max_steps: options.MaxSteps = 20,
    toolkits: options.Toolkits = None,
    shell: options.ShellCommands = None,
    sandbox: options.Sandbox = False,
    mcp: options.McpFiles = None,
    agents: options.AgentsFile = None,
    policy: options.PolicyFile = None,
    environment: options.Environment = None,
    store: options.StoreAddress = None,
    no_store: options.NoStore = False,
    go_on: options.Continue = False,
    chat_id: options.ChatId = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    log_file: options.LogFile = None,
) -> None:
    """Answer one question, calling tools as needed."""
    with reserved_stdout() as stdout:
        set_up_logging(verbose, log_file)
        opened = options.open_model(model, base_url=base_url, api=api, mode=mode)
        agent = Agent(
            opened,
            gather_tools(tools, toolkits, shell, sandbox, mcp, agents, opened),
            instructions=instructions,
            max_steps=max_steps,
            policy=open_policy(policy, environment),
            store=None if no_store else open_store(store),
        )
        conversation = open_chat(agent, chat_id, go_on)
        question = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if prompt == "-" else with_attachments(prompt)
        screen = Screen(None if as_json else stdout, agent.tools)
        try:
            if as_json:
                ended = conversation.ask(question)
            else:
                for event in conversation.stream(question):
                    screen.show(event)
                assert isinstance(event, Run)
                ended = event
        except (FerruleError, KeyboardInterrupt) as error:
            screen.end_line()
            partial = getattr(error, "run", None)
            if as_json and partial and partial.calls:  # What has run must not go unreported.
                _print_json(partial, stdout)
            raise (Exit(_INTERRUPTED) if isinstance(error, KeyboardInterrupt) else error) from None
        if as_json:
            _print_json(ended, stdout)
            if ended.reason and not ended.pending:
                note(ended.reason, "yellow")
        for call in ended.pending:
            how = "`ferrule chat`" if no_store else f"The same options with `ferrule chat --chat {conversation.id}`"
            note(f"{screen.describe(call)} waits for a decision and did not run. {how} will ask for one.", "yellow")
        raise Exit(0 if ended.status == "done" else _UNFINISHED)


def _print_json(ended: Run, stdout: TextIO) -> None:
    calls = [_fields(call, _CALL_FIELDS) for call in ended.calls]
    report = {"text": ended.text, "status": ended.status, "calls": calls, "usage": _fields(ended.usage, _USAGE_FIELDS)}
    print(json.dumps(report, indent=2), file=stdout)


def _fields(record: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: as_data(getattr(record, name)) for name in names}
