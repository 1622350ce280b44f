"""`ferrule log`: what ran, and what it cost."""

from __future__ import annotations

from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Annotated, Any

from rich.text import Text
from typer import Argument, Option

from ferrule import exact_json
from ferrule.cli import options
from ferrule.cli.assembly import open_store
from ferrule.cli.screen import note
from ferrule.cli.tables import cell, print_rows, terminal
from ferrule.errors import FerruleError

if TYPE_CHECKING:
    from ferrule.store.reports import RunSummary

Csv = Annotated[bool, Option("--csv", help="Print CSV.")]
Limit = Annotated[int, Option("--limit", "-n", min=1, max=10**9, help="So many of the latest.")]

_RUN = [
    "id",
    "chat",
    "started",
    "agent",
    "model",
    "status",
    "reason",
    "steps",
    "calls",
    "duration_ms",
    "input_tokens",
    "output_tokens",
    "cost",
]
_RUN_IN_BRIEF = ["id", "started", "agent", "status", "calls", "duration_ms", "cost"]
_AUDIT = [
    "id",
    "parent",
    "time",
    "tool_name",
    "arguments",
    "result_summary",
    "duration_ms",
    "success",
    "error",
    "repairs",
    "cached",
]
_ALL = 10**9


def log(
    run: Annotated[str | None, Argument(help="A run's id, or `last`, to show it as a tree of calls.")] = None,
    analytics: Annotated[bool, Option("--analytics", "-a", help="Figures for each tool, not runs.")] = False,
    chat: Annotated[str | None, Option(help="Only this chat.")] = None,
    limit: Limit = 20,
    store: options.StoreAddress = None,
    as_json: options.Json = False,
    as_csv: Csv = False,
) -> None:
    """List runs, show one, or sum up each tool."""
    from ferrule.store.reports import ToolStatistics

    form, journal = choose_form(as_json, as_csv), open_store(store)
    if chat:
        journal.chat(chat)
    if analytics and run:
        raise FerruleError("--analytics covers many runs. Leave out the run, or narrow it with --chat.")
    if analytics:
        columns = [field.name for field in fields(ToolStatistics)]
        print_rows(columns, list(map(asdict, journal.analytics(chat=chat))), form)
    elif run:
        shown = next(iter(journal.runs(chat=chat, limit=1) if run == "last" else ()), None) or journal.run(run)
        audits = journal.audits(chat=shown.chat, run=shown.id, limit=_ALL)
        if form == "json":
            print(exact_json.dumps(_row(shown) | {"started": shown.started.isoformat(), "audits": audits}, indent=2))
        else:
            print_rows(_AUDIT, audits, form) if form == "csv" else _print_tree(shown, audits)
    elif (runs := journal.runs(chat=chat, limit=limit)) or form != "table":
        print_rows(_RUN, list(map(_row, runs)), form, _RUN_IN_BRIEF)
    else:
        note("There are no runs yet. `ferrule run` and `ferrule chat` record theirs.")


def choose_form(as_json: bool, as_csv: bool) -> str:
    if as_json and as_csv:
        raise FerruleError("Choose one of --json and --csv.")
    return "json" if as_json else "csv" if as_csv else "table"


def _row(run: RunSummary) -> dict[str, Any]:
    return {name: getattr(run if hasattr(run, name) else run.usage, name) for name in _RUN}


def _print_tree(run: RunSummary, audits: list[dict[str, Any]]) -> None:
    from datetime import datetime

    from rich.tree import Tree

    spent = f"{run.duration_ms:,.0f} ms, {run.steps} steps, {run.usage.total_tokens:,} tokens"
    cost = "" if run.usage.cost is None else f", {cell('cost', run.usage.cost)}"
    tree = Tree(Text(cell("", f"{run.agent} ({run.model}) {run.status}: {spent}{cost}. {run.reason or ''}"), "bold"))
    nodes = [(audit, Tree(Text())) for audit in sorted(audits, key=lambda audit: audit["time"])]
    branches = {audit["id"]: node for audit, node in nodes}
    for audit, node in nodes:
        offset = max((datetime.fromisoformat(audit["time"]) - run.started).total_seconds(), 0)
        arguments = ", ".join(
            f"{key}={exact_json.dumps(value, ensure_ascii=False)}" for key, value in audit["arguments"].items()
        )
        notes = ", cached" * audit["cached"] + ", repaired" * bool(audit["repairs"])
        node.label = Text.assemble(
            ("✓ ", "green") if audit["success"] else ("✗ ", "red"),
            cell("", f"{audit['tool_name']}({arguments[:200]})"),
            (f" at {offset:.2f} s, {cell('duration_ms', audit['duration_ms'])} ms{notes}: ", "dim"),
            cell("", audit["error"] or audit["result_summary"]),
        )
        branches.get(audit["parent"], tree).children.append(node)
    terminal().print(tree)
    note(f"Run {run.id}, of the chat {run.chat}.")
