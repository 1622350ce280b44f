"""The options that commands share, and the model that they describe."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ferrule.cli.screen import note
from ferrule.models.model import Model

EMBEDDED_MODEL = "local:ibm-granite/granite-4.0-350m"

ModelSpec = Annotated[
    str | None, Option("--model", "-m", help="provider:name. Default: FERRULE_MODEL, else a small embedded model.")
]
ToolFiles = Annotated[
    list[Path] | None, Option("--tools", "-t", help="A Python file whose public functions are tools. Repeatable.")
]
BaseUrl = Annotated[str | None, Option(help="The server's address.")]
Api = Annotated[str | None, Option(help="chat, responses, messages or assistants, where a provider has several.")]
Mode = Annotated[str, Option(help="auto, native, prompted or constrained.")]
Instructions = Annotated[str, Option("--instructions", "-i", help="The system prompt.")]
MaxSteps = Annotated[int, Option(min=1, help="Steps before the model must answer.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value, and nothing else, on standard output.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Log requests and responses to standard error.")]
LogFile = Annotated[Path | None, Option(help="Log requests and responses to this file.")]


def open_model(spec: str | None, **settings: Any) -> Model:
    if not spec:
        if spec := os.environ.get("FERRULE_MODEL", "").strip():
            note(f"Using {spec}, from FERRULE_MODEL.")
        else:
            spec = EMBEDDED_MODEL
            note(f"Using the embedded model, {spec}. Choose another with --model.")
    return Model(spec, **settings)
