"""Dropping old journal files. Every run comes through here, so finding nothing to do must be cheap."""

import os
import time

from guard.records.counted import LIVE, RETIRED
from guard.records.retiring import retire
from guard.records.state import StateDir


def prune(state: StateDir, pipeline: str, keep_seconds: float) -> None:
    """Drop the files last written more than `keep_seconds` ago, and keep their counts.

    What can't be pruned stays where it is, still counted: housekeeping is no reason to stop a run.
    """
    folder = f"{state.journal}/{pipeline}"
    cutoff = time.time() - keep_seconds
    try:
        names = [entry.name for entry in os.scandir(folder) if _is_due(entry, cutoff)]
        if names:
            retire(folder, sorted(names), cutoff)
    except (OSError, ValueError):
        pass


def _is_due(entry: os.DirEntry[str], cutoff: float) -> bool:
    name = entry.name
    if not entry.is_file(follow_symlinks=False):
        return False
    # Only a day's file: someone may keep an artifact, and so a sidecar, even here.
    is_day = name.endswith(LIVE) and name.removesuffix(LIVE).replace("-", "").isdigit()
    return name.endswith(RETIRED) or (is_day and entry.stat().st_mtime < cutoff)
