"""Moving a journal file's counts into those of the pruned files, in steps that are each safe to die after.

1. The file gets a name that is never used again, so a new file for the same day can't be taken for it.
2. Its counts are added to pruned.json, with how much of that name they cover.
3. The file is removed.
"""

import fcntl
import glob
import os

import msgspec

from guard.base.files import lock, open_regular, replace_file
from guard.records.counted import PRUNED, RETIRED, Rewritten, load_pruned


def retire(folder: str, names: list[str], cutoff: float) -> None:
    turn = lock(f"{folder}/pruning.lock")
    try:
        for leftover in glob.glob(f".{PRUNED}.*.tmp", root_dir=folder):
            os.unlink(f"{folder}/{leftover}")
        for name in names:
            try:
                _retire_file(folder, name, cutoff)
            except (FileNotFoundError, PermissionError, Rewritten):
                continue  # another run got there first, or this one file is not ours to drop
    finally:
        os.close(turn)


def _retire_file(folder: str, name: str, cutoff: float) -> None:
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
