"""Where the command line sends logs and warnings."""

import logging
import os
import warnings
from pathlib import Path

from ferrule.cli.screen import note, printable
from ferrule.errors import FerruleError


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        known = {kind: getattr(record, f"{kind}_id", None) for kind in ("chat", "run", "call")}
        ids = " ".join(f"{kind}={id}" for kind, id in known.items() if id)
        record.ids = f" [{ids}]" if ids else ""
        return printable(super().format(record))


def set_up_logging(verbose: bool, file: Path | None) -> None:
    warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
    warnings.filterwarnings("default", "The tool .* is deprecated")
    handlers: list[logging.Handler] = [logging.StreamHandler()] if verbose else []
    if file:
        try:
            os.close(os.open(file, os.O_CREAT | os.O_WRONLY, 0o600))  # It will hold conversations.
            handlers.append(logging.FileHandler(file, encoding="utf-8"))
        except OSError as error:
            raise FerruleError(f"Cannot write the log to {file}: {error.strerror}. Choose another path.") from None
    log = logging.getLogger("ferrule")
    log.propagate = False  # A tools file may have set up logging for itself.
    for handler in handlers:
        handler.setFormatter(_Printable("%(asctime)s %(levelname)s %(name)s%(ids)s: %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
