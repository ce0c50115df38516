"""Timestamps in the client's own format, which sorts as text."""

import time
from datetime import datetime

DAY = 86400.0


def timestamp(seconds: float | None = None) -> str:
    moment = time.time() if seconds is None else seconds
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)) + f".{int(moment % 1 * 1000):03}Z"


def seconds_of(stamp: str) -> float:
    """Raises ValueError for anything but a date and time with its zone."""
    moment = datetime.fromisoformat(stamp)
    if moment.tzinfo is None:
        raise ValueError("the time has no zone")
    return moment.timestamp()
