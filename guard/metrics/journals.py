"""Every pipeline of every state folder, summed by name."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import structlog

from guard.base.errors import describe
from guard.base.text import printable
from guard.metrics.follower import Follower
from guard.records.state import StateDir
from guard.records.tally import Tally

log = structlog.get_logger()


class Pipeline(Tally):
    unreadable_files: int = 0


class Snapshot(NamedTuple):
    pipelines: dict[str, Pipeline]
    unreadable_state_dirs: int


class Journals:
    def __init__(self, states: Iterable[StateDir], cache_dir: str) -> None:
        self._states = [StateDir(os.path.realpath(state.path)) for state in states]
        self._cache_dir = cache_dir
        self._followers: dict[str, dict[str, Follower]] = defaultdict(dict)  # by state folder, then by pipeline
        self._unreadable: set[str] = set()
        self._turn = threading.Lock()

    def read(self) -> Snapshot:
        pipelines: dict[str, Pipeline] = defaultdict(Pipeline)
        with self._turn:
            for state in _distinct(self._states):
                self._find_pipelines(state)
                for name, follower in self._followers[state.path].items():
                    tally, unreadable_files = follower.read()
                    pipelines[printable(name)].add(tally)
                    pipelines[printable(name)].unreadable_files += unreadable_files
            return Snapshot(dict(sorted(pipelines.items())), len(self._unreadable))

    def _find_pipelines(self, state: StateDir) -> None:
        """A journal that can't be listed keeps those that it had."""
        was_readable, known = state.path not in self._unreadable, self._followers[state.path]
        self._unreadable.discard(state.path)
        try:
            names = [entry.name for entry in os.scandir(state.journal) if entry.is_dir()]
        except FileNotFoundError:
            return  # no run has made it yet
        except OSError as error:
            if was_readable:
                log.warning("unreadable", folder=state.journal, cause=describe(error))
            self._unreadable.add(state.path)
            return
        self._followers[state.path] = {
            name: known.get(name) or Follower(state, name, self._cache_dir) for name in names
        }


def _distinct(states: list[StateDir]) -> Iterable[StateDir]:
    """A folder may be named or mounted twice."""
    found: dict[object, StateDir] = {}
    for state in states:
        try:
            status = os.stat(state.journal)
            found.setdefault((status.st_dev, status.st_ino), state)
        except OSError:
            found.setdefault(state.path, state)
    return found.values()
