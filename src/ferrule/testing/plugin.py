"""The pytest plugin. It is loaded by every pytest run, so it imports nothing of Ferrule until it is used."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ferrule.testing import Cassette, Scenario, ScriptedModel

_FILE_NAMES = [f"{stem}.{suffix}" for stem in ("test_*", "*.scenario") for suffix in ("yaml", "yml", "json")]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ferrule")
    group.addoption("--ferrule-record", action="store_true", help="Record cassettes from real models.")
    group.addoption("--ferrule-model", metavar="SPEC", help="Run scenario files on this model.")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    named = parent.session.isinitpath(file_path) and file_path.suffix in (".yaml", ".yml", ".json")
    if not (named or any(fnmatch(file_path.name, pattern) for pattern in _FILE_NAMES)):
        return None
    # Other plugins collect test_*.yaml too.
    ours = ".scenario." in file_path.name or b"first_user_message" in file_path.read_bytes().lower()
    return ScenarioFile.from_parent(parent, path=file_path) if ours else None


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from ferrule import FerruleError
        from ferrule.testing import load_scenarios

        try:
            scenarios = load_scenarios(self.path)
        except FerruleError as error:
            raise self.CollectError(str(error)) from None
        return (ScenarioItem.from_parent(self, name=scenario.name, scenario=scenario) for scenario in scenarios)


class ScenarioItem(pytest.Item):
    def __init__(self, *, scenario: Scenario, **rest: Any) -> None:
        super().__init__(**rest)
        self.scenario = scenario

    def runtest(self) -> None:
        from ferrule.testing.scenarios.definition import on_model
        from ferrule.testing.scenarios.suite import Attempt

        record, folder = self.config.getoption("ferrule_record"), self.path.parent / "cassettes"
        scenario = on_model(self.scenario, self.config.getoption("ferrule_model"), {})
        outcome = Attempt(scenario, cassettes=folder if record or folder.is_dir() else None, record=record).run()
        if not outcome.passed:
            pytest.fail(outcome.explanation, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


@pytest.fixture
def scripted_model() -> type[ScriptedModel]:
    """Makes a model from a list of replies."""
    from ferrule.testing import ScriptedModel

    return ScriptedModel


@pytest.fixture
def cassette(request: pytest.FixtureRequest) -> Iterator[Cassette]:
    """Replays this test's models from the cassettes folder beside it, or records them with --ferrule-record."""
    from ferrule.testing.cassettes.cassette import Cassette, cassette_name

    name = cassette_name(request.path.stem, request.node.nodeid.partition("::")[2])
    with Cassette(request.path.parent / "cassettes" / name, record=request.config.getoption("ferrule_record")) as tape:
        yield tape
