"""Text that git brought in: by a pull, a merge, a checkout or a new worktree."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from guard.artifacts.git_history import logged_steps, reflog, steps_elsewhere, tips
from guard.base.git import GitError, git
from guard.client.checkouts import Checkout

_MOVES = 1000
_OWN = ("commit:", "commit (amend)", "commit (initial)")


class GitWatch:
    """Knows the commits from before the run, and finds those since in the reflog."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._began = int(time.time())
        checkouts = {checkout.main: checkout for checkout in map(Checkout.around, set(folders)) if checkout}
        self._old_tips = {main: tips(checkout.top) for main, checkout in checkouts.items()}

    def brought(self, paths: Iterable[str], *, picked: bool) -> set[str]:
        """Those whose present text stands in a commit that is not this run's work: a tip, or if `picked` any."""
        by_checkout: dict[tuple[str, str], set[str]] = defaultdict(set)
        for path in paths:
            if "\n" not in path and (checkout := Checkout.around(os.path.dirname(path))):
                by_checkout[checkout.top, checkout.main].add(os.path.relpath(path, checkout.top))
        found = set()
        for (top, main), names in by_checkout.items():
            with suppress(GitError):  # what git can't read, it did not bring
                brought = self._brought(top, self._old_tips.get(main, set()), names, picked)
                found |= {f"{top}/{name}" for name in brought}
        return found

    def _brought(self, top: str, old_tips: set[str], names: set[str], picked: bool) -> set[str]:
        moves = [move for move in reflog(top, _MOVES) if move.when >= self._began]
        own = {move.commit for move in moves if move.action.startswith(_OWN)}
        committed = set()
        # The reflog has whole seconds, so it may list a commit from just before the run.
        if own and (new := own.intersection(_lines(top, "rev-list", *own, "--not", *old_tips))):
            committed = {step.path for step in logged_steps(top, "--no-walk", *new, "--")}
        all_tips = old_tips | tips(top) | {move.commit for move in moves}
        return _held_by(top, old_tips, names & committed, picked) | _held_by(top, all_tips, names - committed, picked)


def _held_by(top: str, commits: set[str], names: set[str], picked: bool) -> set[str]:
    """The files that are just as one of these commits has them, or if `picked` an earlier one that HEAD lacks."""
    if not names:
        return set()
    blobs = dict(zip(names, _lines(top, "hash-object", "--stdin-paths", feed=names), strict=True))
    places = [(tip, name) for name in names for tip in commits]
    at_tips = _lines(top, "cat-file", "--batch-check=%(objectname)", feed=[f"{tip}:{name}" for tip, name in places])
    found = {name for (_, name), blob in zip(places, at_tips, strict=True) if blob == blobs[name]}
    earlier = steps_elsewhere(top, commits, names - found) if picked else []
    return found | {step.path for step in earlier if step.new_blob == blobs[step.path]}


def _lines(top: str, *arguments: str, feed: Iterable[str] = ()) -> list[str]:
    output = git(top, *arguments, feed=os.fsencode("".join(line + "\n" for line in feed)))
    return os.fsdecode(output).split("\n")[:-1]
