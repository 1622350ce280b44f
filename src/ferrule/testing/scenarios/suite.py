"""Runs scenarios on models, several times each and several at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ferrule.errors import FerruleError
from ferrule.testing.cassettes.cassette import Cassette, cassette_name
from ferrule.testing.concurrency import as_completed
from ferrule.testing.scenarios.outcome import Outcome
from ferrule.testing.scenarios.scenario import Scenario
from ferrule.testing.scenarios.simulation import model_name, simulate


@dataclass(frozen=True, slots=True)
class Attempt:
    scenario: Scenario
    repeat: int = 1
    cassettes: Path | None = None
    record: bool = False

    def run(self) -> Outcome:
        scenario, model = self.scenario, model_name(self.scenario)
        if self.cassettes is None or not scenario.use_real_llm:
            return simulate(scenario)
        outcome = Outcome(scenario.name, model, scripted=False)
        try:
            with Cassette(self.cassettes / cassette_name(scenario.name, model, self.repeat), record=self.record):
                outcome = simulate(scenario)
                if self.record and outcome.error:
                    raise FerruleError(outcome.error)  # So that a good recording is kept.
        except FerruleError as error:
            outcome.status, outcome.error = "error", str(error)
        return outcome


def run_all(attempts: Sequence[Attempt], jobs: int) -> Iterator[tuple[int, Outcome]]:
    """Each outcome as it comes, with its attempt's position."""
    cells = Counter((each.scenario.name, model_name(each.scenario), each.repeat) for each in attempts)
    for (name, *_), count in cells.items():
        if count > 1:
            raise FerruleError(f"Several scenarios are named {name!r}. Give each its own name.")
    return as_completed(lambda at: (at, attempts[at].run()), range(len(attempts)), jobs)
