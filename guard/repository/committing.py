"""`run --commit`."""

import os
from collections import defaultdict

from guard.base.errors import GuardError
from guard.base.files import located
from guard.base.git import GitError, git, git_line, joined, separated
from guard.client.checkouts import Checkout

_FROM_INPUT = ("--pathspec-from-file=-", "--pathspec-file-nul")
_UNFINISHED = ("rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD")


def commit_records(paths: list[str], run_id: str) -> None:
    """These files alone, in each checkout that holds some. Whatever else is staged stays staged."""
    by_checkout: dict[str, set[str]] = defaultdict(set)
    for path in map(located, paths):
        if checkout := Checkout.around(os.path.dirname(path)):
            by_checkout[checkout.top].add(os.path.relpath(path, checkout.top))
    for top, names in by_checkout.items():
        try:
            _commit(top, names, run_id)
        except GitError as error:
            raise GuardError(f"the records in {top} were not committed. Commit them yourself. {error}") from None


def _commit(top: str, names: set[str], run_id: str) -> None:
    folder = git_line(top, "rev-parse", "--absolute-git-dir")
    if any(os.path.exists(f"{folder}/{name}") for name in _UNFINISHED):  # to abort it would discard the records
        raise GitError("A rebase, merge or cherry-pick is unfinished")
    within = os.path.commonpath(list(names)) or "."
    status = git(top, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--", within)
    if changed := joined(names & {entry[3:] for entry in separated(status)}):  # so not the ignored ones
        git(top, "add", "--force", *_FROM_INPUT, feed=changed)
        git(top, "commit", "--quiet", "--only", "--message", f"Record run {run_id}", *_FROM_INPUT, feed=changed)
