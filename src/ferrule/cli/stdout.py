"""Keeps standard output for a command's own result."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """For the rest of the process, whatever tools or their subprocesses print goes to standard error."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as own:
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        yield own
