"""Text that git brought in: by a pull, a merge, a checkout or a new worktree."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from guard.base.git import GitError, git
from guard.client.checkouts import Checkout

_BRANCHES = 50  # the most recent, which is where an agent takes files from
_MOVES = 1000


class GitWatch:
    """Knows the commits from before the run, and finds those since in the reflog."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._began = int(time.time())
        self._old_tips: dict[str, set[str]] = {}
        for checkout in filter(None, map(Checkout.around, set(folders))):
            if checkout.main not in self._old_tips:
                self._old_tips[checkout.main] = tips(checkout.top)

    def brought(self, paths: Iterable[str]) -> set[str]:
        """Those whose present text stands in a commit that is not this run's work."""
        by_checkout: dict[tuple[str, str], list[str]] = defaultdict(list)
        for path in paths:
            if "\n" not in path and (checkout := Checkout.around(os.path.dirname(path))):
                by_checkout[checkout.top, checkout.main].append(os.path.relpath(path, checkout.top))
        found = set()
        for (top, main), names in by_checkout.items():
            with suppress(GitError):  # what git can't read, it did not bring
                found |= {f"{top}/{name}" for name in self._brought(top, self._old_tips.get(main, set()), names)}
        return found

    def own_commits(self, top: str, old_tips: set[str]) -> tuple[set[str], set[str]]:
        """The commits that `git commit` made during the run, and all those that HEAD has been at."""
        log = _lines(top, "log", "--walk-reflogs", f"-{_MOVES}", "--date=unix", "--format=%H %gd %gs", "HEAD")
        moves = [line.split(" ", 2) for line in log]
        moves = [move for move in moves if int(move[1].rstrip("}").rpartition("{")[2]) >= self._began]
        made = {move[0] for move in moves if move[-1].startswith(("commit:", "commit (amend)", "commit (initial)"))}
        # The reflog has whole seconds, so it may list a commit from just before the run.
        new = _lines(top, "rev-list", *made, "--not", *old_tips) if made else []
        return made & set(new), {move[0] for move in moves}

    def _brought(self, top: str, old_tips: set[str], names: list[str]) -> Iterable[str]:
        own, visited = self.own_commits(top, old_tips)
        listing = git(top, "show", "--format=", "--name-only", "--no-renames", "-z", *own) if own else b""
        committed = set(os.fsdecode(listing).split("\0"))
        all_tips = old_tips | visited | tips(top)
        places = [(tip, name) for name in names for tip in (old_tips if name in committed else all_tips)]
        blobs = dict(zip(names, _lines(top, "hash-object", "--stdin-paths", feed=names), strict=True))
        held = _lines(top, "cat-file", "--batch-check=%(objectname)", feed=[f"{tip}:{name}" for tip, name in places])
        return {name for (_, name), blob in zip(places, held, strict=True) if blob == blobs[name]}


def tips(top: str, *others: str) -> set[str]:
    """The commits that a command may take text from."""
    found = set()
    with suppress(GitError):
        options = ("--sort=-committerdate", f"--count={_BRANCHES}", "--format=%(objectname)")
        found |= set(_lines(top, "for-each-ref", *options, "refs/heads", "refs/remotes"))
        named = ("HEAD", "FETCH_HEAD", "MERGE_HEAD", *others)
        found |= set(_lines(top, "rev-list", "--no-walk", "--ignore-missing", *named, "--"))
    return found


def _lines(top: str, *arguments: str, feed: Iterable[str] = ()) -> list[str]:
    output = git(top, *arguments, feed=os.fsencode("".join(line + "\n" for line in feed)))
    return os.fsdecode(output).split("\n")[:-1]
