"""structlog in front of the one function that writes records."""

from typing import Any

import structlog

from guard.evidence.ledger import Ledger


class _Records:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def info(self, event: str, **fields: object) -> None:
        self._ledger.record(event, **fields)


def run_log(ledger: Ledger) -> Any:
    # The processors are given, since structlog's default ones render for a terminal.
    return structlog.wrap_logger(_Records(ledger), processors=[lambda _logger, _method, fields: fields])
