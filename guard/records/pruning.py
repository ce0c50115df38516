"""Dropping old journal files while keeping their counts, in steps that are each safe to die after.

1. The file gets a name that is never used again, so a new file for the same day can't be taken for it.
2. Its counts are added to pruned.json, with how much of that name they cover.
3. The file is removed.
"""

import fcntl
import os
import re
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from guard.base.files import lock, open_regular, replace_file
from guard.records.counted import PRUNED, RETIRED, Rewritten, load_pruned
from guard.records.state import StateDir

_DAY = re.compile(r"[\d-]+\.jsonl")  # someone may keep an artifact, and so a sidecar, even here


def prune(state: StateDir, pipeline: str, keep_seconds: float) -> None:
    """Every run comes through here, so finding nothing to do is cheap, and what can't be pruned stops no run."""
    folder, cutoff = f"{state.journal}/{pipeline}", time.time() - keep_seconds
    with suppress(OSError, ValueError):
        names = [entry.name for entry in os.scandir(folder) if _is_due(entry, cutoff)]
        if not names:
            return
        with open(lock(f"{folder}/pruning.lock")):
            for leftover in Path(folder).glob(f".{PRUNED}.*.tmp"):
                leftover.unlink()
            for name in sorted(names):
                # Another run may get there first, or this one file may not be ours to drop.
                with suppress(FileNotFoundError, PermissionError, Rewritten):
                    _retire(folder, name, cutoff)


def _is_due(entry: os.DirEntry[str], cutoff: float) -> bool:
    if not entry.is_file(follow_symlinks=False):
        return False
    return entry.name.endswith(RETIRED) or bool(_DAY.fullmatch(entry.name) and entry.stat().st_mtime < cutoff)


def _retire(folder: str, name: str, cutoff: float) -> None:
    counted = load_pruned(folder)
    with open(open_regular(f"{folder}/{name}", os.O_RDWR | os.O_NOFOLLOW), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # an appender that waits for this will find the file gone, and open another
        if not name.endswith(RETIRED):
            if os.fstat(file.fileno()).st_mtime >= cutoff:
                return
            live, name = name, f"{name}.{os.urandom(8).hex()}{RETIRED}"
            os.rename(f"{folder}/{live}", f"{folder}/{name}")
            _sync(folder)
        counted.cursors = {old: cursor for old, cursor in counted.cursors.items() if os.path.exists(f"{folder}/{old}")}
        counted.pruned_bytes += counted.count(name, file, finished=True)
        replace_file(f"{folder}/{PRUNED}", msgspec.json.encode(counted), sync=True)
        _sync(folder)
        os.unlink(f"{folder}/{name}")


def _sync(folder: str) -> None:
    """Keep the steps in order across a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
