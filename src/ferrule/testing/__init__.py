"""Test an agent like any other code. Each name is imported when it is first used, to keep pytest's start quick."""

from typing import TYPE_CHECKING

from ferrule.lazy import lazy_names

if TYPE_CHECKING:
    from ferrule.testing.cassette import Cassette, CassetteError
    from ferrule.testing.faults import with_faults
    from ferrule.testing.loading import load_scenarios
    from ferrule.testing.mocks import tools_from_json, with_mocks
    from ferrule.testing.outcome import Outcome
    from ferrule.testing.scenario import Scenario
    from ferrule.testing.scripted import ScriptedModel

__all__ = [
    "Cassette",
    "CassetteError",
    "Outcome",
    "Scenario",
    "ScriptedModel",
    "load_scenarios",
    "tools_from_json",
    "with_faults",
    "with_mocks",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        __name__,
        {
            "cassette": "Cassette CassetteError",
            "faults": "with_faults",
            "loading": "load_scenarios",
            "mocks": "tools_from_json with_mocks",
            "outcome": "Outcome",
            "scenario": "Scenario",
            "scripted": "ScriptedModel",
        },
    )
