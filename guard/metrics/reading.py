"""Bringing a pipeline's counts up to date, without a lock, while runs append to its journal and prune it."""

import os
from contextlib import suppress

from guard.base.errors import describe
from guard.base.files import reading
from guard.records.counted import LIVE, PRUNED, RETIRED, Counted, Rewritten, load_pruned

Unreadable = dict[str, str]  # the reason, by file name


class _Pruning(Exception):
    """Files went away during the read, which has to start again."""


def catch_up(folder: str, known: Counted) -> tuple[Counted, Unreadable]:
    """New counts that cover all there is. Raises OSError if the folder can't be read."""
    while True:
        with suppress(_Pruning):
            return _read_once(folder, known)


def _read_once(folder: str, known: Counted) -> tuple[Counted, Unreadable]:
    unreadable: Unreadable = {}
    pruned = _pruned(folder, unreadable)
    names = _names(folder)
    try:
        counted = _continued(known, pruned, names)
        _count_files(folder, names, counted, unreadable)
    except Rewritten:
        counted = _recounted(folder, names, known, pruned, unreadable)
    # Pruning renames a file, then saves its counts, then removes the file. Looking in this order misses no step.
    if _retired(_names(folder)) != _retired(names) or _pruned(folder, {}).pruned_bytes != pruned.pruned_bytes:
        raise _Pruning
    return counted, unreadable


def _continued(known: Counted, pruned: Counted, names: set[str]) -> Counted:
    """`known` less the files that are gone, provided that nothing was pruned before it was counted."""
    newly_pruned = pruned.pruned_bytes - known.pruned_bytes
    retired = _retired(names)
    if retired != _retired(set(known.cursors)):
        raise Rewritten
    gone = sum(known.cursors[name].offset for name in known.cursors.keys() - names)
    if newly_pruned and (retired or newly_pruned != gone):
        raise Rewritten
    cursors = {name: cursor for name, cursor in known.cursors.items() if name in names}
    return Counted(known.tally.copy(), cursors, pruned.pruned_bytes)


def _recounted(folder: str, names: set[str], known: Counted, pruned: Counted, unreadable: Unreadable) -> Counted:
    """A count from the beginning, in which nothing that was reported is taken back."""
    cursors = {name: cursor for name, cursor in pruned.cursors.items() if name in names}
    counted = Counted(pruned.tally, cursors, pruned.pruned_bytes)
    for run_id in known.tally.dead_runs:
        counted.tally.add_death(run_id, 0)
    try:
        _count_files(folder, names, counted, unreadable)
    except Rewritten as error:
        raise OSError(f"{error} no longer matches {PRUNED}") from None
    if lost := unreadable.keys() & known.cursors.keys():
        # Carrying its counts over would count them again once it can be read.
        raise OSError(unreadable[lost.pop()])
    for series, total in known.tally.totals.items():
        counted.tally.totals[series] = max(total, counted.tally.totals.get(series, 0))
    counted.tally.keep_later_events(known.tally)
    return counted


def _count_files(folder: str, names: set[str], counted: Counted, unreadable: Unreadable) -> None:
    for name in sorted(names):
        path = f"{folder}/{name}"
        try:
            status = os.stat(path)
            cursor = counted.cursors.get(name)
            if cursor and cursor.size == status.st_size and cursor.modified_ns == status.st_mtime_ns:
                continue
            file = reading(path)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not os.path.islink(path):
                raise _Pruning from None
            unreadable[name] = describe(error)
            continue
        with file:
            counted.count(name, file)


def _pruned(folder: str, unreadable: Unreadable) -> Counted:
    try:
        return load_pruned(folder)
    except (OSError, ValueError) as error:
        unreadable[PRUNED] = describe(error)
        return Counted()


def _names(folder: str) -> set[str]:
    return {name for name in os.listdir(folder) if name.endswith((LIVE, RETIRED))}


def _retired(names: set[str]) -> set[str]:
    return {name for name in names if name.endswith(RETIRED)}
