"""`ferrule eval`: how often a model makes the right calls."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.text import Text
from typer import Argument, Exit, Option

from ferrule.cli import options
from ferrule.cli.screen import console, note, printable

if TYPE_CHECKING:
    from ferrule.testing.bfcl.cases import Case
    from ferrule.testing.bfcl.report import Accuracy, Report
    from ferrule.testing.bfcl.running import Results, Trial

_INTERRUPTED = 130


def evaluate(
    paths: Annotated[list[Path], Argument(help="Files of cases in BFCL's format, or folders of them.")],
    model: options.ModelSpec = None,
    base_url: options.BaseUrl = None,
    api: options.Api = None,
    mode: Annotated[list[str] | None, Option(help="auto, native, prompted or constrained. Repeat to compare.")] = None,
    category: Annotated[list[str] | None, Option("--category", "-c", help="Only this category. Repeatable.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Cases from each category, in a fixed shuffled order.")] = None,
    skip: Annotated[int, Option(min=0, help="Cases to pass over first, in that order.")] = 0,
    max_tokens: Annotated[int, Option(min=1, help="The longest reply.")] = 1024,
    temperature: Annotated[float, Option(min=0)] = 0,
    jobs: Annotated[int, Option("--jobs", "-j", min=1, max=64, help="Requests at a time.")] = 1,
    results: Annotated[Path, Option(help="Keeps each reply. Cases found here are not run again.")] = Path(
        "ferrule-eval.jsonl"
    ),
    as_json: options.Json = False,
) -> None:
    """Measure how often a model makes the right calls."""
    from ferrule.testing.bfcl.cases import load_cases
    from ferrule.testing.bfcl.report import summarise
    from ferrule.testing.bfcl.running import Results, Trial

    cases = load_cases(paths, _listed(category), limit=limit, skip=skip)
    settings = {"base_url": base_url, "api": api, "max_tokens": max_tokens, "temperature": temperature}
    spec = options.open_model(model, **settings).spec
    trials = [Trial(spec, name, settings) for name in _listed(mode) or ["auto"]]
    for trial in trials:  # A wrong mode should be heard of now, not an hour in.
        trial.model()
    kept = Results(results)
    try:
        for trial in trials:
            _run(trial, cases, kept, jobs)
    except KeyboardInterrupt:
        note(f"Stopped. Run the same command to go on from {results}.", "yellow")
        raise Exit(_INTERRUPTED) from None
    reports = [summarise(cases, [kept.by_key[trial.key(case)] for case in cases]) for trial in trials]
    if as_json:
        print(json.dumps({"version": 1, "reports": [asdict(report) for report in reports]}, indent=2))
    else:
        _show(reports)


def _listed(given: list[str] | None) -> list[str]:
    return list(dict.fromkeys(name.strip() for names in given or () for name in names.split(",")))


def _run(trial: Trial, cases: list[Case], kept: Results, jobs: int) -> None:
    from rich.progress import MofNCompleteColumn, Progress

    from ferrule.testing.bfcl.running import run_cases

    waiting = [case for case in cases if (known := kept.by_key.get(trial.key(case))) is None or known.error]
    if done := len(cases) - len(waiting):
        note(f"{trial.mode}: {done} of {len(cases)} cases are already in the results file.")
    if not waiting:
        return
    errors = []
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console()) as progress:
        bar = progress.add_task(trial.mode, total=len(cases), completed=done)
        for outcome in run_cases(trial, waiting, jobs):
            kept.add(outcome)
            errors += [outcome.error] if outcome.error else []
            progress.advance(bar)
    if errors:
        note(f"{trial.mode}: {len(errors)} of the requests were refused. The first: {errors[0]}", "yellow")


def _show(reports: list[Report]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, title=Text(printable(reports[0].model)), caption="95% intervals in brackets")
    table.add_column(overflow="fold")
    for report in reports:
        chosen = f" ({', '.join(report.chosen)})" if report.mode == "auto" and report.chosen else ""
        table.add_column(report.mode + chosen, justify="right", overflow="fold")

    def row(label: str, cell: Callable[[Report], object]) -> None:
        table.add_row(Text(printable(label)), *(Text(str(cell(report))) for report in reports))

    for category, accuracy in reports[0].categories.items():
        row(f"{category} ({accuracy.cases})", lambda report: _percent(report.categories[category]))  # noqa: B023
    row(f"overall ({reports[0].overall.cases})", lambda report: _percent(report.overall))
    table.add_section()
    for kind in dict.fromkeys(kind for report in reports for kind in report.failures):
        row(kind, lambda report: report.failures.get(kind, 0))  # noqa: B023
    table.add_section()
    row("calls that fit their schema", lambda report: f"{report.calls - report.invalid_calls} of {report.calls}")
    row("tokens in a case, in / out", lambda report: f"{report.input_tokens:,.0f} / {report.output_tokens:,.0f}")
    row("seconds a case", lambda report: f"{report.seconds:.1f}")
    Console(highlight=False).print(table)


def _percent(accuracy: Accuracy) -> str:
    return f"{accuracy.right / accuracy.cases:.1%} [{accuracy.low * 100:.0f}-{accuracy.high * 100:.0f}]"
