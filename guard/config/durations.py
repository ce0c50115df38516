"""Durations as people write them."""

import re
from datetime import UTC, datetime, timedelta

from guard.base.errors import UsageError

_UNITS = {
    **dict.fromkeys(("ms",), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?([a-z]+) ?"


def seconds(text: str) -> float:
    """Read "30m", "1d" or "1h30m". A bare number is refused, as its unit would be a guess."""
    words = text.strip().lower()
    parts = re.findall(_PART, words) if re.fullmatch(f"(?:{_PART})+", words) else []
    total = sum(float(number) * _UNITS[unit] for number, unit in parts) if all(u in _UNITS for _, u in parts) else 0
    if total <= 0:
        raise ValueError(f'"{text}" is not a duration. Write a number above 0 and a unit, like "90s", "30m" or "1d"')
    return float(total)


def moment(text: str) -> datetime:
    """For --since: so long ago, or a date, which is in UTC unless it says otherwise."""
    try:
        if text[:4].isdigit() and "-" in text:
            given = datetime.fromisoformat(text)
            return given if given.tzinfo else given.replace(tzinfo=UTC)
        return datetime.now(UTC) - timedelta(seconds=seconds(text))
    except (ValueError, OverflowError):
        raise UsageError(f'--since: "{text}" is neither a duration like 7d nor a date like 2027-01-31.') from None
