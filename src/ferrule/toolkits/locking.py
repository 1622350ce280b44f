"""Lets one writer at a time change a folder's files, among all threads and processes."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ferrule.errors import ToolError

_LONGEST_WAIT_SECONDS, _PAUSE_SECONDS = 30, 0.002
_BUSY = "Nothing was changed: another program has been writing in that folder for too long. Try again later."

_fallback = threading.Lock()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder, since each write puts a new file in the old one's place. It leaves nothing behind."""
    with ExitStack() as held:
        if not _lock_folder(folder, held):
            if not _fallback.acquire(timeout=_LONGEST_WAIT_SECONDS):
                raise ToolError(_BUSY)
            held.callback(_fallback.release)
        yield


def _lock_folder(folder: Path, held: ExitStack) -> bool:
    """False where folders cannot be locked: on Windows, and on some network file systems."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, descriptor)
            deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child would keep it past closing.
                    return True
                time.sleep(_PAUSE_SECONDS)
            raise ToolError(_BUSY)
    return False
