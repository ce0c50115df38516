"""Finding sessions on disk, and reading them in several processes."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial

from guard.audit.session import Session, SessionFiles, read_session
from guard.audit.stretches import Criteria
from guard.base.clock import timestamp
from guard.base.errors import UsageError
from guard.client.folders import subagent_transcripts
from guard.policy.rules import Policy
from guard.records.sidecar import is_sidecar

_WORTH_A_PROCESS = 8 << 20  # bytes
_MOST_PROCESSES = 6


def find_sessions(roots: Sequence[str], since: datetime | None) -> list[SessionFiles]:
    """What can't be looked at stays in, to be reported."""
    by_main: dict[str, list[str]] = {}
    for path in dict.fromkeys(each for root in roots for each in _transcripts_under(os.path.realpath(root))):
        parent, inside, _ = path.rpartition("/subagents/")
        by_main.setdefault(parent + ".jsonl" if inside else path, []).append(path)
    found = []
    for main, paths in by_main.items():
        facts = []
        with contextlib.suppress(OSError):
            facts = [os.stat(path) for path in paths]
        if not since or not facts or any(each.st_mtime >= since.timestamp() for each in facts):
            found.append(SessionFiles(main, paths, sum(each.st_size for each in facts)))
    return found


def _transcripts_under(path: str) -> Iterator[str]:
    if not os.path.exists(path):
        raise UsageError(f"there is no file or folder {path}.")
    if not os.path.isdir(path):
        yield from (path, *subagent_transcripts(path).values())
        return
    unreadable: list[OSError] = []
    for folder, _, names in os.walk(path, onerror=unreadable.append):
        for name in names:
            is_journal = "/subagents/" in folder + "/" and not name.startswith("agent-")
            if name.endswith(".jsonl") and not is_sidecar(name) and not is_journal:
                yield f"{folder}/{name}"
    yield from (error.filename for error in unreadable)


def read_sessions(found: list[SessionFiles], policy: Policy, since: datetime | None) -> Iterator[Session]:
    read = partial(read_session, criteria=Criteria(policy, timestamp(since.timestamp()) if since else ""))
    size = sum(files.size for files in found)
    workers = min(os.cpu_count() or 1, _MOST_PROCESSES, len(found), size // _WORTH_A_PROCESS)
    if workers < 2:
        yield from map(read, found)
        return
    import multiprocessing  # slow to import, for a small audit
    from concurrent.futures import ProcessPoolExecutor

    # Forked, so that `hash` gives the same in all of them.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        yield from pool.map(read, found, chunksize=max(1, len(found) // (workers * 32)))
