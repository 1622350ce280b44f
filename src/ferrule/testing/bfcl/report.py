"""Sums up a trial's outcomes."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ferrule.testing.bfcl.cases import Case
from ferrule.testing.bfcl.running import Outcome
from ferrule.testing.bfcl.scoring import fault

_Z_95 = 1.959964


@dataclass(frozen=True, slots=True)
class Accuracy:
    right: int
    cases: int
    low: float
    high: float

    @classmethod
    def of(cls, verdicts: Sequence[bool]) -> "Accuracy":
        """With Wilson's 95% interval, which holds for few cases and near 0 or 100%."""
        right, cases, square = sum(verdicts), len(verdicts), _Z_95**2
        middle = (right + square / 2) / (cases + square)
        margin = _Z_95 * math.sqrt(right * (cases - right) / cases + square / 4) / (cases + square)
        return cls(right, cases, round(max(middle - margin, 0), 4), round(min(middle + margin, 1), 4))


@dataclass(frozen=True, slots=True)
class Report:
    """Tokens and seconds are means for a case."""

    model: str
    mode: str
    chosen: list[str]
    categories: dict[str, Accuracy]
    overall: Accuracy
    failures: dict[str, int]
    calls: int
    invalid_calls: int
    input_tokens: float
    output_tokens: float
    seconds: float


def summarise(cases: Sequence[Case], outcomes: Sequence[Outcome]) -> Report:
    faults = [
        "request refused" if outcome.error else fault(case, outcome.calls)
        for case, outcome in zip(cases, outcomes, strict=True)
    ]
    verdicts = defaultdict(list)
    for case, kind in zip(cases, faults, strict=True):
        verdicts[case.category].append(kind is None)
    return Report(
        outcomes[0].model,
        outcomes[0].mode,
        sorted({outcome.chosen for outcome in outcomes} - {""}),
        {category: Accuracy.of(judged) for category, judged in verdicts.items()},
        Accuracy.of([kind is None for kind in faults]),
        dict(Counter(filter(None, faults)).most_common()),
        sum(not call.problem for outcome in outcomes for call in outcome.calls),
        sum(outcome.invalid_calls for outcome in outcomes),
        *(
            round(fmean(getattr(outcome, name) for outcome in outcomes), 2)
            for name in ("input_tokens", "output_tokens", "seconds")
        ),
    )
