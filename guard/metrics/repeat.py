"""Publishing again and again, for the outputs that nobody asks."""

import signal
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

import structlog

log = structlog.get_logger()


def attempt(publish: Callable[[], None]) -> bool:
    try:
        publish()
    except OSError as error:
        log.error("metrics not published", cause=str(error))
        return False
    return True


def until_stopped(publish: Callable[[], None], interval: float) -> bool:
    """Publishes once more when told to stop, so that a job's last events get out. Returns whether they did."""
    signals: SimpleQueue[int] = SimpleQueue()  # unlike an Event, safe to use from a signal handler
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _frame: signals.put(received))
    while True:
        attempt(publish)
        with suppress(Empty):
            signals.get(timeout=interval)
            return attempt(publish)
