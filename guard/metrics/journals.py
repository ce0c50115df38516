"""Every pipeline of every state folder, summed by name."""

import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import structlog

from guard.base.errors import describe
from guard.base.text import printable
from guard.metrics.follower import Follower
from guard.records.state import StateDir

log = structlog.get_logger()


@dataclass
class Pipeline:
    """Series are named as in `Tally`."""

    totals: Counter[str] = field(default_factory=Counter)
    latest: dict[str, float] = field(default_factory=dict)
    latest_run: dict[str, str] = field(default_factory=dict)
    in_progress: set[str] = field(default_factory=set)  # run IDs
    day_cost: Counter[str] = field(default_factory=Counter)  # by source
    expect_every: float | None = None
    unreadable_files: int = 0

    def add(self, follower: Follower) -> None:
        tally = follower.tally
        if tally.latest.get("starts", 0) > self.latest.get("starts", 0):
            self.expect_every = tally.expect_every
        self.totals.update(tally.totals)
        self.in_progress.update(tally.open_runs)
        for series, when in tally.latest.items():
            if when >= self.latest.get(series, 0):
                self.latest[series], self.latest_run[series] = when, tally.latest_run.get(series, "")
        for hour, costs in tally.hourly_cost.items():
            if hour > time.time() // 3600 - 24:
                self.day_cost.update(costs)
        self.unreadable_files += len(follower.unreadable)


@dataclass
class Snapshot:
    pipelines: dict[str, Pipeline]
    unreadable_state_dirs: int


class Journals:
    def __init__(self, states: Iterable[StateDir], cache_dir: str) -> None:
        real_paths = dict.fromkeys(os.path.realpath(state.path) for state in states)
        self._journals = [_Journal(StateDir(path), cache_dir) for path in real_paths]
        self._turn = threading.Lock()

    def read(self) -> Snapshot:
        pipelines: dict[str, Pipeline] = defaultdict(Pipeline)
        seen: set[tuple[int, int]] = set()
        with self._turn:
            for journal in self._journals:
                for follower in journal.followers(seen):
                    follower.refresh()
                    pipelines[printable(follower.pipeline)].add(follower)
            return Snapshot(dict(sorted(pipelines.items())), sum(journal.is_unreadable for journal in self._journals))


class _Journal:
    def __init__(self, state: StateDir, cache_dir: str) -> None:
        self.is_unreadable = False
        self._state = state
        self._cache_dir = cache_dir
        self._followers: dict[str, Follower] = {}

    def followers(self, seen: set[tuple[int, int]]) -> Iterable[Follower]:
        """One for each pipeline, unless this is a folder in `seen` that is mounted twice."""
        try:
            status = os.stat(self._state.journal)
            identity = (status.st_dev, status.st_ino)
            if identity in seen:
                return ()
            seen.add(identity)
            names = [entry.name for entry in os.scandir(self._state.journal) if entry.is_dir()]
        except FileNotFoundError:
            self.is_unreadable = False  # no run has made it yet
        except OSError as error:
            if not self.is_unreadable:
                log.warning("unreadable", folder=self._state.journal, cause=describe(error))
            self.is_unreadable = True
        else:
            self.is_unreadable = False
            self._followers = {
                name: self._followers.get(name) or Follower(self._state, name, self._cache_dir) for name in names
            }
        return self._followers.values()
