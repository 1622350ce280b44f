"""How much a run may spend, and how large its parts may be."""

from dataclasses import dataclass, fields

from ferrule.errors import FerruleError


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """What one run may spend. A run that exceeds any of these ends with the status `limit`."""

    tokens: int | None = None
    seconds: float | None = None
    cost: float | None = None  # US dollars.

    def __post_init__(self) -> None:
        _require_positive(self)


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds on the size of a run's parts. The manual's page on agents says what happens past each one."""

    calls_per_step: int = 128
    concurrent_calls: int = 16
    argument_chars: int = 8 * 2**20
    argument_depth: int = 64
    response_bytes: int = 64 * 2**20
    result_chars: int = 50_000
    repeats: int = 2
    agent_depth: int = 5
    requests_per_step: int = 20
    rule_seconds: float = 10
    handoffs: int = 6

    def __post_init__(self) -> None:
        _require_positive(self)


def _require_positive(settings: Budget | Limits) -> None:
    for field in fields(settings):
        value = getattr(settings, field.name)
        if value is None and field.default is None:
            continue
        if not isinstance(value, int | float) or not value > 0:
            raise FerruleError(f"{type(settings).__name__}({field.name}=) must be a number above 0, not {value!r}.")
