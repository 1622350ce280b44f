"""Tools that need no network and no key. Try: ferrule chat --tools examples/tools.py"""

from datetime import date, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ferrule import ToolError


def multiply(a: int | float, b: int | float) -> int | float:
    """Multiply two numbers."""
    return a * b


def add(a: int | float, b: int | float) -> int | float:
    """Add two numbers."""
    return a + b


def days_between(start: date, end: date) -> int:
    """Count the days from one date to another."""
    return (end - start).days


def current_time(timezone: str = "UTC") -> str:
    """The current date and time.

    Args:
        timezone: An IANA time zone, such as "Europe/Oslo".
    """
    try:
        return f"{datetime.now(ZoneInfo(timezone)):%A %Y-%m-%d %H:%M}"
    except (ZoneInfoNotFoundError, ValueError):
        raise ToolError(f'There is no time zone {timezone!r}. Use a name such as "Europe/Oslo".') from None
