"""Runs allowed programs."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ferrule.errors import FerruleError, ToolError
from ferrule.runtime import in_thread
from ferrule.toolkits.dangers import danger_in
from ferrule.toolkits.folder import existing_folder
from ferrule.tools.context import Context
from ferrule.tools.isolation import process_group
from ferrule.tools.settings import texts
from ferrule.tools.tool import Tool, tool

_MOST_BYTES = 2**20
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.S)
_PASSED_ON = "PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR", "USER", "VIRTUAL_ENV", "SYSTEMROOT"
_SYSTEM_FOLDERS = "/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl"


def shell(
    allow: Iterable[str],
    root: str | os.PathLike[str] = ".",
    *,
    approval: bool | Callable[..., bool] = True,
    timeout: float = 60,
    sandbox: bool = False,
) -> Tool[..., Any]:
    """A tool that runs a command in `root` if it begins with the words of an entry of `allow`, such as "git status"."""
    if not (allowed := texts(allow, "allow")):
        raise FerruleError('The shell needs a list of the commands it may run, such as ["ls", "git status"].')
    runner = _Runner(allowed, existing_folder(root), sandbox)
    description = (
        f"Run one command, which must begin with one of: {', '.join(allowed)}. "
        "There are no pipes, redirections, variables or wildcards."
    )
    terms: dict[str, Any] = {"approval": approval, "timeout": timeout, "guard": runner.words}
    return tool(runner.run, name="shell", description=description, category="shell", sequential=True, **terms)


class _Runner:
    def __init__(self, allowed: tuple[str, ...], root: Path, sandbox: bool) -> None:
        self._allowed, self._root = allowed, root
        self._prefix = _bubblewrap(root) if sandbox else []

    def words(self, command: str) -> list[str]:
        """No shell reads the command, so that what is checked is exactly what runs."""
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise ToolError(f"the command cannot be read: {error}.") from None
        if sign := re.search(r"[|&;<>`$\n\0]", _QUOTED.sub("", command.strip())):
            raise ToolError(f"{sign[0]!r} needs a real shell. Run one plain command at a time, or put it in quotes.")
        if not any(words[: len(start)] == start for start in map(str.split, self._allowed)):
            raise ToolError(f"that command is not allowed. It must begin with one of: {', '.join(self._allowed)}.")
        if danger := danger_in(words, self._root):
            raise ToolError(f"that command is blocked as dangerous: {danger}.")
        return words

    def run(self, command: str, context: Context[Any]) -> str:
        words = self.words(command)
        pipe, sink = os.pipe()
        streams = {"stdin": subprocess.DEVNULL, "stdout": sink, "stderr": sink}
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}  # And so no keys.
        reading = in_thread(lambda: _output(pipe))
        try:
            with process_group([*self._prefix, *words], context, cwd=self._root, env=environment, **streams) as process:
                status = process.wait()
        except (OSError, ValueError) as error:
            raise ToolError(f"Cannot run {words[0]}: {getattr(error, 'strerror', error)}.") from None
        finally:
            os.close(sink)
        output = reading.result()
        if status:
            raise ToolError(f"Exit status {status}.\n{output}".rstrip())
        return output or "Done, with no output."


def _output(pipe: int) -> str:
    with open(pipe, "rb") as output:  # Closing it stops a program that goes on writing.
        data = output.read(_MOST_BYTES + 1)
    return data[:_MOST_BYTES].decode(errors="replace") + "\n[Stopped after 1 MiB of output.]" * (
        len(data) > _MOST_BYTES
    )


def _bubblewrap(root: Path) -> list[str]:
    """The system's programs to read, the root to write, and no network."""
    if not (program := shutil.which("bwrap")):
        raise FerruleError("The sandbox needs bubblewrap. Install it, so that bwrap is on PATH.")
    system = (word for folder in _SYSTEM_FOLDERS for word in ("--ro-bind-try", folder, folder))
    isolation = [
        "--unshare-all",
        "--die-with-parent",
        "--cap-drop",
        "ALL",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--tmpfs",
        "/tmp",
    ]
    return [program, *isolation, *system, "--bind", str(root), str(root), "--chdir", str(root), "--"]
