"""`ferrule chats`: the conversations in the journal."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ferrule.cli import options
from ferrule.cli.assembly import gather_tools, open_store
from ferrule.cli.log import Csv, Limit, choose_form
from ferrule.cli.screen import note, printable
from ferrule.cli.tables import print_rows
from ferrule.errors import FerruleError

Id = Annotated[str, Argument(help="The chat's id.")]
NewId = Annotated[str | None, Option(help="The new chat's id.")]

chats = Typer(
    name="chats", help="List, fork, export, import and delete chats, or make one a test.", no_args_is_help=True
)


@chats.command("list")
def list_chats(
    limit: Limit = 20, store: options.StoreAddress = None, as_json: options.Json = False, as_csv: Csv = False
) -> None:
    """The most recently used first."""
    rows = list(map(asdict, open_store(store).chats(limit=limit)))
    columns = "id", "owner", "title", "created", "updated"
    print_rows(columns, rows, choose_form(as_json, as_csv), ("id", "updated", "title"))


@chats.command()
def fork(
    id: Id,
    at: Annotated[int | None, Option(min=1, help="Keep only so many messages.")] = None,
    new_id: NewId = None,
    store: options.StoreAddress = None,
) -> None:
    """Copy a chat's messages, and print the copy's id."""
    print(printable(open_store(store).fork(id, at=at, new_id=new_id)))


@chats.command()
def export(id: Id, store: options.StoreAddress = None) -> None:
    """Print a chat's whole record, real arguments included."""
    sys.stdout.write(open_store(store).export_chat(id))


@chats.command("import")
def import_chat(file: Path, new_id: NewId = None, store: options.StoreAddress = None) -> None:
    """Add an exported chat, and print its id."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FerruleError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeError:
        raise FerruleError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    print(printable(open_store(store).import_chat(text, new_id=new_id)))


@chats.command()
def scenario(
    id: Id,
    file: Annotated[Path, Argument(help="A new YAML file.")],
    tools: options.ToolFiles = None,
    instructions: options.Instructions = "",
    store: options.StoreAddress = None,
) -> None:
    """Write a chat as a scenario: its results become mocks, and its calls checks."""
    from ferrule.testing import Scenario

    journal = open_store(store)
    messages, latest = journal.load(id), journal.runs(chat=id, limit=1)
    fields = {"model": latest[0].model if latest else None} | ({"system_prompt": instructions} if instructions else {})
    Scenario.from_chat(messages, gather_tools(tools), **fields).save(file)
    note(f"Wrote {file}. Run it with: ferrule test {file}")


@chats.command()
def delete(id: Id, store: options.StoreAddress = None) -> None:
    """Remove a chat with its runs and audits."""
    open_store(store).delete(id)
    note(f"Deleted the chat {id}.")
