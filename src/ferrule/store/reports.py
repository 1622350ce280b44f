"""What ran and what it cost, worked out from the journal."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from sqlalchemy import Connection, Select, select

from ferrule import exact_json
from ferrule.store.database import Database
from ferrule.store.entries import Entry, read_usage
from ferrule.store.tables import chats, entries
from ferrule.usage import Usage


@dataclass(frozen=True, slots=True)
class RunSummary:
    """`status` is a `Run`'s, or `running`, or `interrupted` if its process died."""

    id: str
    chat: str
    agent: str
    model: str
    status: str
    reason: str | None
    started: datetime
    duration_ms: float
    steps: int
    calls: int
    usage: Usage


@dataclass(frozen=True, slots=True)
class ToolStatistics:
    """`cost` is the calls' share of the replies that asked for them, with what specialists spent on them."""

    tool_name: str
    calls: int
    success_rate: float
    repair_rate: float
    cache_rate: float
    p50_ms: float
    p95_ms: float
    cost: float | None


@dataclass(frozen=True, slots=True)
class Filter:
    chat: str | None = None
    run: str | None = None
    owner: str | None = None
    since: datetime | None = None

    def select(self, *kinds: str, every_lane: bool = False) -> "Select[*tuple[Any, ...]]":
        conditions: list[Any] = [entries.c.kind.in_(kinds)]
        conditions += [] if every_lane else [entries.c.lane == ""]
        conditions += [] if self.chat is None else [entries.c.chat == self.chat]
        conditions += [] if self.run is None else [entries.c.run == self.run]
        conditions += [] if self.since is None else [entries.c.time >= self.since.timestamp()]
        if self.owner is not None:
            conditions.append(entries.c.chat.in_(select(chats.c.id).where(chats.c.owner == self.owner)))
        return select(entries).where(*conditions).order_by(entries.c.time.desc(), entries.c.number.desc())


def runs(database: Database, wanted: Filter, limit: int, offset: int) -> list[RunSummary]:
    def read(connection: Connection) -> list[tuple[str, Sequence[Any]]]:
        found: list[tuple[str, Sequence[Any]]] = []
        for first in connection.execute(wanted.select("run").limit(limit).offset(offset)).all():
            own = entries.c.run == first.run, entries.c.chat == first.chat, entries.c.lane == ""
            rest = select(entries).where(*own, entries.c.kind.in_(("step", "end"))).order_by(entries.c.number)
            found.append((first.chat, [first, *connection.execute(rest)]))
        return found

    def is_live(chat: str) -> bool:
        return database.retry_until_timeout(partial(database.locks.is_held, chat))

    return [_summary(chat, rows, rows[-1].kind != "end" and is_live(chat)) for chat, rows in database.read(read)]


def _summary(chat: str, rows: Sequence[Any], live: bool) -> RunSummary:
    first, last = exact_json.loads(rows[0].data), exact_json.loads(rows[-1].data)
    steps = [exact_json.loads(row.data) for row in rows if row.kind == "step"]
    progress = steps[-1]["progress"] if steps else {}
    return RunSummary(
        rows[0].run,
        chat,
        first["agent"],
        first["model"],
        last.get("status", "running" if live else "interrupted"),
        last.get("reason"),
        datetime.fromtimestamp(rows[0].time, UTC),
        round(progress.get("seconds", 0) * 1000, 3),
        progress.get("steps", 0),
        steps[-1]["calls"] if steps else 0,
        sum((read_usage(step["usage"]) for step in steps), Usage()),
    )


def audits(database: Database, wanted: Filter, limit: int) -> list[dict[str, Any]]:
    rows = database.read(lambda connection: connection.execute(wanted.select("audit", "guardrail").limit(limit)).all())
    return [exact_json.loads(row.data)["audit"] | {"chat": row.chat, "run": row.run} for row in reversed(rows)]


@dataclass
class _Tally:
    durations: list[float] = field(default_factory=list)
    successes: int = 0
    repaired: int = 0
    cached: int = 0
    cost: float | None = 0

    def add(self, audit: dict[str, Any]) -> None:
        self.durations.append(float(audit["duration_ms"]))
        self.successes += audit["success"]
        self.repaired += bool(audit["repairs"])
        self.cached += audit["cached"]

    def charge(self, spent: list[Any]) -> None:
        for share, usage in spent:
            cost = None if self.cost is None else read_usage(usage).cost
            self.cost = None if self.cost is None or cost is None else self.cost + share * cost

    def statistics(self, name: str) -> ToolStatistics:
        ordered, calls = sorted(self.durations), len(self.durations)
        p50, p95 = (ordered[math.ceil(calls * rank / 100) - 1] for rank in (50, 95))
        rates = self.successes / calls, self.repaired / calls, self.cached / calls
        return ToolStatistics(name, calls, *rates, p50, p95, self.cost)


def analytics(database: Database, wanted: Filter) -> list[ToolStatistics]:
    def read(connection: Connection) -> list[ToolStatistics]:
        audits = wanted.select("audit", every_lane=True)
        return _statistics(connection.execute(audits.execution_options(yield_per=1000)))

    return database.read(read)


def _statistics(rows: Iterable[Any]) -> list[ToolStatistics]:
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    for row in rows:
        data = exact_json.loads(row.data)
        tally = tallies[data["audit"]["tool_name"]]
        # A specialist's call is audited in every lane above it too, but is paid for only in its own.
        tally.charge(data["spent"])
        if not row.lane:
            tally.add(data["audit"])
    found = (tally.statistics(name) for name, tally in tallies.items() if tally.durations)
    return sorted(found, key=lambda tool: (-tool.calls, tool.tool_name))


def check(imported: Sequence[Entry]) -> None:
    """Raises unless these can be reported on, since one faulty entry would spoil every report."""
    _statistics(entry for entry in imported if entry.kind == "audit")
    for entry in (entry for entry in imported if entry.kind == "guardrail"):
        _Tally().add(exact_json.loads(entry.data)["audit"])
    by_run: dict[str, list[Entry]] = defaultdict(list)
    for entry in imported:
        if entry.kind in ("run", "step", "end") and not entry.lane:
            by_run[entry.run].append(entry)
    for rows in by_run.values():
        _summary("", rows, live=False)
