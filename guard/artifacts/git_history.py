"""Questions about a checkout's commits: where HEAD has been, and what other branches hold."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from guard.base.git import GitError, git, git_line, separated

_RAW = ("--format=", "--raw", "-z", "--no-abbrev", "--no-renames", "--no-follow", "--no-show-signature", "--root")
_BRANCHES = 50  # the most recent, which is where an agent takes files from
_PICKS = re.compile(r"\b(cherry-pick|apply|squash|restore|show|checkout(?! -[bB]))\b")


class Step(NamedTuple):
    """One file, between two trees. Where there is no file, the mode and the blob are zeros."""

    old_mode: str
    new_mode: str
    old_blob: str
    new_blob: str
    status: str
    former_path: str  # differs after a rename
    path: str


class Move(NamedTuple):
    """Of HEAD."""

    commit: str
    parents: str
    selector: str  # HEAD@{SECONDS}
    action: str

    @property
    def when(self) -> int:
        return int(self.selector.removeprefix("HEAD@{").removesuffix("}"))


def may_pick(command: str) -> bool:
    """Whether it names a way to take changes from one commit. Otherwise a small change that is alike is chance."""
    words = set(re.findall(r"\w+", command))
    return "patch" in words or ("git" in words and bool(_PICKS.search(command)))


def steps_in(listing: bytes) -> Iterator[Step]:
    """From git's `--raw -z`."""
    fields = iter(separated(listing))
    for header in fields:
        old_mode, new_mode, old_blob, new_blob, status = header[1:].split()
        former = next(fields)
        yield Step(old_mode, new_mode, old_blob, new_blob, status, former, next(fields) if "R" in status else former)


def logged_steps(top: str, *arguments: str) -> list[Step]:
    """From `git log`, whatever the user's settings for it."""
    return list(steps_in(git(top, "log", *_RAW, "--full-history", *arguments, settings=["log.diffMerges=separate"])))


def steps_elsewhere(top: str, tips: set[str], paths: Collection[str]) -> list[Step]:
    """What the commits that HEAD lacks did to these files, oldest first. A merge only repeats the work of others."""
    if not paths or not tips:
        return []
    named = paths if len(paths) < 100 else [os.path.commonpath(list(paths)) or "."]  # git slows down with each path
    lacking = ("--ignore-missing", *tips, "^HEAD", "--", *named)
    steps = logged_steps(top, "--topo-order", "--reverse", *lacking)
    steps += logged_steps(top, "-m", "--merges", "--grep=^WIP on ", "--grep=^On ", *lacking)  # stashes are merges too
    return [step for step in steps if step.path in paths]


def tips(top: str) -> set[str]:
    """The commits that a command may take text from."""
    found = set()
    with suppress(GitError):
        options = ("--sort=-committerdate", f"--count={_BRANCHES}", "--format=%(objectname)")
        found |= set(git_line(top, "for-each-ref", *options, "refs/heads", "refs/remotes").split())
        named = ("HEAD", "FETCH_HEAD", "MERGE_HEAD")
        found |= set(git_line(top, "rev-list", "--no-walk", "--ignore-missing", *named, "--").split())
    return found


def stashes(top: str) -> set[str]:
    return set(git_line(top, "rev-list", "--walk-reflogs", "--ignore-missing", "refs/stash", "--").split())


def reflog(top: str, most: int) -> list[Move]:
    """Newest first."""
    options = ("--walk-reflogs", f"-{most}", "--date=unix", "--no-show-signature", "--format=%H%x00%P%x00%gd%x00%gs")
    try:
        log = git(top, "log", *options, "HEAD", "--")
    except GitError:  # nothing is committed yet
        return []
    return [Move(*entry.split("\0")) for entry in os.fsdecode(log).split("\n")[:-1]]
