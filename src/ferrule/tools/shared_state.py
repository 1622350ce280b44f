"""What all the calls of one tool share, across runs, threads and event loops."""

import re
import threading
from collections import OrderedDict, deque
from collections.abc import Hashable
from concurrent.futures import Future
from functools import lru_cache

from ferrule.tools.results import Rendered

_RATE = re.compile(r"(\d+) *(?:/|per) *(\d*\.?\d+)? *(s|sec|second|m|min|minute|h|hour|d|day)s?", re.I)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

lock = threading.RLock()  # Held only to read or change this state, never while waiting.


@lru_cache(maxsize=256)
def read_rate(rate: str) -> tuple[int, float] | None:
    """So many calls in so many seconds."""
    if not (found := _RATE.fullmatch(rate.strip())) or not int(found[1]):
        return None
    return int(found[1]), float(found[2] or 1) * _SECONDS[found[3][0].lower()]


class SharedState:
    def __init__(self) -> None:
        self.starts: deque[float] = deque()  # Of the latest calls, and of those that wait for their turn.
        self.running = 0
        self.queue: deque[Future[None]] = deque()
        self.results: OrderedDict[Hashable, tuple[float, Rendered]] = OrderedDict()  # With when each expires.
        self.in_flight: dict[Hashable, Future[None]] = {}
