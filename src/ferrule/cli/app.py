"""The table of commands."""

import typer

from ferrule.cli.chat import chat
from ferrule.cli.eval import evaluate
from ferrule.cli.run import run
from ferrule.cli.tools import tools

app = typer.Typer(
    help="Let any language model call your Python functions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They print local variables, keys among them.
)

for command in (run, chat, tools):
    app.command()(command)
app.command("eval")(evaluate)
