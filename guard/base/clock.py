"""Timestamps in the client's own format, which sorts as text."""

import time


def timestamp(seconds: float | None = None) -> str:
    moment = time.time() if seconds is None else seconds
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)) + f".{int(moment % 1 * 1000):03}Z"
