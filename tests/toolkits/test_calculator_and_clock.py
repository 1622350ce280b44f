from datetime import UTC, datetime

import pytest

from ferrule import ToolError
from ferrule.toolkits import calculator, clock


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (" (2 + 3) * sqrt(16) ** 2", 80),
        ("2 * 3^2", 18),
        ("0.1 + 0.2", 0.3),
        ("-7 // 2 % 3", 2),
        ("2**200", 2**200),
        ("1 ** 10**100", 1),
        ("round(pi, 2) \u00d7 factorial(3)", 18.84),
    ],
)
def test_arithmetic(expression, value):
    assert calculator(expression) == value


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        *((runaway, "too large") for runaway in ("9**9**9", "pow(2, 10**9)", "factorial(10**7)", "round(1, -10**9)")),
        *((runaway, "too large") for runaway in ("1e308 * 10", "10**999 * 10**999", "2 ** 10**400")),
        *((code, "not arithmetic") for code in ("__import__('math')", "(1).real", "'a' * 9", "[1]", "1 << 9", "True")),
        ("1,000 + 1", "without separators"),
        ("1 / 0", "by zero"),
        ("(-8) ** 0.5", "not a real number"),
        ("sqrt(1, 2)", "cannot be worked out"),
        ("(" * 900, "not an expression"),
        ("1+" * 2000, "at most 2,000"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_modest_arithmetic_is_refused(expression, advice):
    with pytest.raises(ToolError, match=advice):
        calculator(expression)


def test_the_clock():
    told = datetime.fromisoformat(clock("Asia/Tokyo").split()[1])
    assert (told.utcoffset().seconds, abs((datetime.now(UTC) - told).total_seconds()) < 60) == (9 * 3600, True)
    with pytest.raises(ToolError, match="Did you mean America/New_York"):
        clock("new york")
