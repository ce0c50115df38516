"""Finding sessions on disk, and reading them in several processes."""

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import accumulate

from guard.audit.processes import map_in_processes
from guard.audit.session import Session, SessionFiles, read_session
from guard.audit.stretches import Criteria
from guard.base.clock import timestamp
from guard.base.errors import UsageError
from guard.client.folders import subagent_transcripts
from guard.client.skimming import new_buffer
from guard.policy.rules import Policy
from guard.records.sidecar import is_sidecar

_LONG_WORK = 256 << 20  # bytes


def find_sessions(roots: Sequence[str], since: datetime | None) -> list[SessionFiles]:
    """What can't be looked at stays in, to be reported."""
    by_main: dict[str, list[str]] = {}
    for path in dict.fromkeys(sorted(each for root in roots for each in _transcripts_under(os.path.realpath(root)))):
        parent, inside, _ = path.rpartition("/subagents/")
        by_main.setdefault(parent + ".jsonl" if inside else path, []).append(path)
    return [(main, paths) for main, paths in by_main.items() if not since or _changed_since(paths, since)]


def _changed_since(paths: list[str], since: datetime) -> bool:
    try:
        return max(map(os.path.getmtime, paths)) >= since.timestamp()
    except OSError:
        return True


def _transcripts_under(path: str) -> Iterator[str]:
    if not os.path.exists(path):
        raise UsageError(f"there is no file or folder {path}.")
    if not os.path.isdir(path):
        yield from (path, *subagent_transcripts(path).values())
        return
    unreadable: list[OSError] = []
    for folder, _, names in os.walk(path, onerror=unreadable.append):
        prefix = "agent-" if "/subagents/" in folder + "/" else ""  # a workflow keeps its journal there too
        for name in names:
            if name.endswith(".jsonl") and name.startswith(prefix) and not is_sidecar(name):
                yield f"{folder}/{name}"
    yield from (error.filename for error in unreadable)


def is_long_work(found: list[SessionFiles]) -> bool:
    sizes = (os.path.getsize(path) for _, paths in found for path in paths if os.path.exists(path))
    return any(total > _LONG_WORK for total in accumulate(sizes))


def read_sessions(
    found: list[SessionFiles], policy: Policy, since: datetime | None, show_progress: Callable[[int], None]
) -> list[Session]:
    """The processes are forks, so `hash` gives the same in all of them."""
    criteria, buffer = Criteria(policy, timestamp(since.timestamp()) if since else ""), new_buffer()
    return map_in_processes(lambda files: read_session(files, criteria, buffer), found, show_progress)
