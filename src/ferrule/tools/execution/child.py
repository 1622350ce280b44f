"""The far side of `isolation`: a script that runs one pickled call."""

import asyncio
import inspect
import os
import pickle
import signal
import sys
import threading
import traceback
from typing import Any

import cloudpickle


def main() -> None:
    jobs, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What the tool prints must not be taken for its result.
    sys.path[:] = pickle.load(jobs)
    try:
        function, leading, named = pickle.load(jobs)
        threading.Thread(target=_die_with_parent, args=(jobs.fileno(),), daemon=True).start()
        outcome = cloudpickle.dumps((None, _whole(function(*leading, **named))))
    except Exception as error:
        outcome = cloudpickle.dumps((_portable(error), traceback.format_exc()))
    sys.stdout.flush()
    results.write(outcome)
    results.flush()


def _die_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os.killpg(0, signal.SIGKILL) if hasattr(os, "killpg") else os._exit(1)


def _whole(value: Any) -> Any:
    async def gathered() -> Any:
        return [item async for item in value] if inspect.isasyncgen(value) else await value

    if inspect.isawaitable(value) or inspect.isasyncgen(value):
        return asyncio.run(gathered())
    return list(value) if inspect.isgenerator(value) else value


def _portable(error: Exception) -> Exception:
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error


if __name__ == "__main__":
    main()
