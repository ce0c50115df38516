"""The journal: every record of every run, in one file for each pipeline and day. structlog renders them."""

import os
from collections.abc import MutableMapping
from typing import Any

import msgspec
import structlog

from guard.base.clock import timestamp
from guard.base.files import append_lines
from guard.records.state import StateDir
from guard.records.types import FORMAT_VERSION, Record

_as_json = structlog.processors.JSONRenderer(separators=(",", ":"), allow_nan=False)


def new_run_id() -> str:
    """Starts with the UTC date and time, so IDs sort and tell which journal file to look in first."""
    now = timestamp()
    return f"{now[:10].replace('-', '')}-{now[11:19].replace(':', '')}-{os.urandom(4).hex()}"


class Journal:
    """For the records of one run. Each method returns the record's line."""

    def __init__(self, state: StateDir, pipeline: str, run_id: str) -> None:
        self._folder = f"{state.journal}/{pipeline}"
        self._head = {"v": FORMAT_VERSION, "event": "", "timestamp": "", "run_id": run_id, "pipeline": pipeline}
        self._log = structlog.BoundLogger(structlog.ReturnLogger(), [self._stamp, _as_json], {})

    def write(self, record: Record, *, sync: bool = False) -> str:
        line = self.line(record)
        if not os.path.isdir(self._folder):
            os.makedirs(self._folder, exist_ok=True)
        append_lines(f"{self._folder}/{timestamp()[:10]}.jsonl", [line], sync=sync)
        return line

    def line(self, record: Record) -> str:
        """Renders a record without writing it to the journal."""
        return str(self._log.info(**msgspec.to_builtins(record)))

    def _stamp(self, _logger: object, _method: str, fields: MutableMapping[str, Any]) -> dict[str, Any]:
        head = self._head | {"event": fields["event"], "timestamp": timestamp()}
        return head | {key: value for key, value in fields.items() if key not in head}
