"""The journal: every record of every run, in one file for each pipeline and day."""

from __future__ import annotations

import os

from guard.base.clock import timestamp
from guard.base.codec import dumps
from guard.base.files import append_lines, lines_backwards

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from guard.records.state import StateDir

Record = dict[str, "Any"]

FORMAT_VERSION = 1


def new_record(event: str, run_id: str, pipeline: str, /, **fields: object) -> Record:
    head = {"v": FORMAT_VERSION, "event": event, "timestamp": timestamp(), "run_id": run_id, "pipeline": pipeline}
    return head | fields


def new_run_id() -> str:
    """Starts with the UTC date and time, so IDs sort and tell which journal file to look in first."""
    now = timestamp()
    return f"{now[:10].replace('-', '')}-{now[11:19].replace(':', '')}-{os.urandom(4).hex()}"


def append(state: StateDir, records: list[Record], *, sync: bool = False) -> None:
    """Write records of one pipeline in one piece."""
    folder = f"{state.journal}/{records[0]['pipeline']}"
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    append_lines(f"{folder}/{timestamp()[:10]}.jsonl", [dumps(record) for record in records], sync=sync)


def holds(state: StateDir, record: Record) -> bool:
    """For one that was appended on the day it was made."""
    path = f"{state.journal}/{record['pipeline']}/{record['timestamp'][:10]}.jsonl"
    wanted = dumps(record).encode()
    return os.path.isfile(path) and any(line == wanted for _, line in lines_backwards(path))
