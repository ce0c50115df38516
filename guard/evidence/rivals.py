"""Runs that overlap in time. Each hands its log to the others when it ends, so no clock is involved."""

from __future__ import annotations

import os

from guard.base.files import read_bytes, replace_file
from guard.evidence.activity import Activity
from guard.evidence.artifacts import watched
from guard.evidence.ledger import Ledger

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from guard.records.state import StateDir


class Rival:
    def __init__(self, ledger: Ledger) -> None:
        self.run_id = ledger.run_id
        self.cwd = ledger.cwd
        self.activity = Activity(ledger.folder)
        self.activity.calls += self.activity.unjudged.values()
        self._watched = watched(ledger) if self.activity.may_change_any_file() else set()

    def may_have_changed(self, path: str) -> bool:
        """A shell could change any file. It is suspected for its own artifacts, and if weak for its whole folder."""
        in_reach = path.startswith(self.cwd + "/") and self.activity.may_change_any_file(weak=True)
        return in_reach or path in self._watched or self.activity.names(os.path.realpath(path))


def ledgers_in(folder: str) -> Iterator[Ledger]:
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        try:
            yield Ledger.peek(f"{folder}/{name}")
        except (OSError, EOFError, ValueError, TypeError, AttributeError):
            continue  # no ledger, or one that is being made or removed


def rivals_of(ledger: Ledger) -> list[Rival]:
    """Call under the seal's lock."""
    others = [*ledgers_in(ledger.folder + "/rivals"), *_in_progress(ledger.state, ledger)]
    return [Rival(other) for other in {other.run_id: other for other in others}.values()]


def runs_of_same_session(ledger: Ledger) -> set[str]:
    """Two policies that guard one session see the same calls, and are no rivals."""
    return {other.run_id for other in ledgers_in(ledger.state.active) if _shares_session(ledger, other)}


def _shares_session(ledger: Ledger, other: Ledger) -> bool:
    return other.folder == ledger.folder or bool(other.sessions.keys() & ledger.sessions.keys())


def hand_over(ledger: Ledger) -> None:
    """Call under the seal's lock."""
    for other in _in_progress(ledger.state, ledger):
        if not (other.literals or other.globs):
            continue
        copy = f"{other.folder}/rivals/{ledger.run_id}"
        os.makedirs(copy, exist_ok=True)
        for name in ("log", "state"):
            replace_file(f"{copy}/{name}", read_bytes(f"{ledger.folder}/{name}"))


def _in_progress(state: StateDir, ledger: Ledger) -> Iterator[Ledger]:
    for other in ledgers_in(state.active):
        if other.started_at and other.changed_since_seal and not _shares_session(ledger, other):
            yield other
