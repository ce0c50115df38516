"""Keeping a ledger's files in step with the journal, wherever the process is killed.

If the ledger lagged, the next hook would find the same switch or seal again, and count it twice. So an update is put
aside first, and holds from the moment that its records are in the journal.
"""

from __future__ import annotations

import marshal
import os

from guard.base.files import append_lines, read_bytes, replace_file, size_of
from guard.records import journal
from guard.records.state import StateDir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.records.journal import Record


class Update:
    """A ledger's next state, and the entries that follow the first `log_kept` bytes of its log."""

    def __init__(self, folder: str, state: bytes, log_kept: int, entries: list[str]) -> None:
        self.folder = folder
        self.state = state
        self.log_kept = log_kept
        self.entries = entries

    def save_with(self, records: list[Record], state_dir: StateDir, *, sync: bool) -> None:
        if records:
            replace_file(self.folder + "/pending", marshal.dumps((state_dir.path, records[-1], vars(self))))
            journal.append(state_dir, records, sync=sync)
        self.apply()

    def apply(self) -> None:
        """Can be repeated."""
        log = self.folder + "/log"
        if size_of(log) > self.log_kept:
            os.truncate(log, self.log_kept)
        append_lines(log, self.entries)
        replace_file(self.folder + "/state", self.state)
        if os.path.exists(self.folder + "/pending"):
            os.unlink(self.folder + "/pending")


def finish_interrupted(folder: str) -> None:
    """Call under the ledger's lock."""
    if not os.path.exists(folder + "/pending"):
        return
    state_path, last_record, update = marshal.loads(read_bytes(folder + "/pending"))
    if journal.holds(StateDir(state_path), last_record):
        Update(**update).apply()
    else:
        os.unlink(folder + "/pending")
