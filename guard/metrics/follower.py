"""One pipeline in one state folder: its records, and the runs that died without a last one.

How far it has read is cached for the next start, and shared with other exporters. The journal is the truth, so without
the cache's file it still works, in memory.
"""

import os
import time
from contextlib import suppress

import msgspec
import structlog

from guard.base.clock import timestamp
from guard.base.codec import digest
from guard.base.errors import describe
from guard.base.files import is_locked, read_bytes, replace_file
from guard.metrics.reading import Unreadable, catch_up
from guard.records.counted import PRUNED, Counted
from guard.records.state import StateDir
from guard.records.tally import Tally

log = structlog.get_logger()


class Follower:
    def __init__(self, state: StateDir, pipeline: str, cache_dir: str) -> None:
        self._unreadable: Unreadable = {}
        self._folder = f"{state.journal}/{pipeline}"
        self._locks = state.locks
        self._cache = f"{cache_dir}/{digest(self._folder)[:32]}.json"
        self._counted = Counted()
        self._is_saved = True

    def read(self) -> tuple[Tally, int]:
        """With the number of files that can't be read."""
        if self._is_saved:
            with suppress(OSError, ValueError):
                self._counted = msgspec.json.decode(read_bytes(self._cache), type=Counted)
        known = self._counted
        try:
            counted, unreadable = self._count(known)
        except OSError as error:
            counted, unreadable = known, {".": describe(error)}
        if counted != known:
            self._save(counted)  # before anyone sees it, so that a restart takes nothing back
        for name in unreadable.keys() - self._unreadable.keys():
            log.warning("unreadable", folder=self._folder, name=name, cause=unreadable[name])
        if damaged := counted.tally.totals.get("damaged", 0) - known.tally.totals.get("damaged", 0):
            log.warning("skipped damaged records", folder=self._folder, count=damaged)
        self._unreadable = unreadable
        return counted.tally, len(unreadable)

    def _save(self, counted: Counted) -> None:
        self._counted = counted
        try:
            os.makedirs(os.path.dirname(self._cache), 0o700, exist_ok=True)
            replace_file(self._cache, msgspec.json.encode(counted), mode=0o600)
            self._is_saved = True
        except (OSError, UnicodeError) as error:
            if self._is_saved:
                log.warning("the next start must read the journal again; see --cache-dir", cause=describe(error))
            self._is_saved = False

    def _count(self, known: Counted) -> tuple[Counted, Unreadable]:
        counted, unreadable = catch_up(self._folder, known)
        unreadable_locks: Unreadable = {}
        if released := self._released_runs(counted.tally, unreadable_locks):
            # A run writes its seal before it lets go of its lock, which may have been since the read above.
            counted, unreadable = catch_up(self._folder, counted)
            for run_id in released & counted.tally.open_runs.keys():
                started = counted.tally.open_runs[run_id].started
                if not _may_hide_a_seal(unreadable, started):
                    # A run seen alive has just died. Of any other, only the start is known.
                    counted.tally.add_death(run_id, time.time() if run_id in known.tally.open_runs else started)
        return counted, unreadable | unreadable_locks

    def _released_runs(self, tally: Tally, unreadable: Unreadable) -> set[str]:
        released = set()
        for run_id, run in tally.open_runs.items():
            try:
                if run.lock and not is_locked(f"{self._locks}/{run.lock}"):
                    released.add(run_id)
            except OSError as error:
                unreadable[f"locks/{run.lock}"] = describe(error)
        return released


def _may_hide_a_seal(unreadable: Unreadable, started: float) -> bool:
    day = timestamp(started)[:10]
    return any(name != PRUNED and name >= day for name in unreadable)
