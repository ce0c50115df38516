"""Which commits a run made in a checkout, by its reflog, and which lines came from other people's."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise, takewhile
from typing import NamedTuple

from guard.artifacts.from_git import tips
from guard.base.git import GitError, git, git_line
from guard.repository.lines import Line, changed_lines

_MOVES = 10_000
_OWN = re.compile(r"(commit|commit \(amend\)|commit \(initial\)|revert):")
_SETTLES_CONFLICT = re.compile(r"commit \((merge|cherry-pick)\):|[^:]*\(continue\):")
_ONLY_VISITS = re.compile(r"(checkout|reset):|.*: Fast-forward$|[^:]*\(start\):|$", re.IGNORECASE)
_TIP = re.compile(r"^\w+$", re.MULTILINE)
_LEFT_BLOB = re.compile(r"^:\d+ \d+ \w+ (\w+) [^D]", re.MULTILINE)


class Move(NamedTuple):
    commit: str
    parents: str
    when: str
    action: str


class Commits:
    def __init__(self, top: str, old_tips: set[str], *, is_new: bool) -> None:
        self._top, self._old_tips = top, old_tips
        self._diff = cache(partial(changed_lines, top))
        self._last_before = None if is_new else next(iter(self._reflog(1)), None)
        if not self._last_before:
            self._require_reflog()
        self.base: str | None = None
        with suppress(GitError):  # nothing is committed yet
            self.base = git_line(top, "rev-parse", "--verify", "HEAD")
        self.moves: list[Move] = []

    def catch_up(self) -> None:
        self.moves = list(takewhile(lambda move: move != self._last_before, self._reflog(_MOVES)))[::-1]

    def own_lines(self) -> list[Line]:
        """Commits in a row count as one, as they will in the review."""
        rows: list[list[str]] = []
        for before, move in pairwise([Move(self.base or "", "", "", ""), *self.moves]):
            in_row = bool(rows) and rows[-1][-1] == before.commit
            if _OWN.match(move.action):
                parent = before.commit if "(amend)" in move.action.partition(":")[0] else move.parents
                rows += [] if in_row and parent else [[parent or self._empty_tree()]]
                rows[-1].append(move.commit)
            elif in_row and move.action.startswith("reset:") and move.commit in rows[-1]:
                del rows[-1][rows[-1].index(move.commit) + 1 :]
        return [line for row in rows for line in self._diff(row[0], row[-1])]

    def lines_of_conflicts(self) -> list[Line]:
        """Of the commits that settled one. They hold other people's lines as well."""
        settled = (move for move in self.moves if _SETTLES_CONFLICT.match(move.action))
        return [line for move in settled for parent in move.parents.split() for line in self._diff(parent, move.commit)]

    def made(self) -> set[str]:
        return {move.commit for move in self.moves if not _ONLY_VISITS.match(move.action)}

    def brought(self, lines: list[Line], own_commits: set[str]) -> Counter[tuple[str, str]]:
        """A squash, a stash or a checkout of a file leaves no trace. So a file that another branch once held is that
        branch's, and so is its change to a file if these lines hold half of it. By path and key."""
        ours: dict[str, Counter[str]] = defaultdict(Counter)
        for line in lines:
            ours[line.path][line.key] += 1
        others, their_blobs = self._changes_elsewhere(list(ours), self._old_tips | (tips(self._top) - own_commits))
        found = Counter((line.path, line.key) for line in lines if line.blobs[1] in their_blobs)
        for tip in others:
            theirs: dict[str, Counter[str]] = defaultdict(Counter)
            with suppress(GitError):  # it shares no history with HEAD
                for line in self._diff(git_line(self._top, "merge-base", "HEAD", tip), tip):
                    theirs[line.path][line.key] += 1
            for path in theirs.keys() & ours.keys():
                # Two rival edits of one line remove the same text, so what was added tells more.
                telling = Counter({key: n for key, n in theirs[path].items() if key[0] == "+"}) or theirs[path]
                if 2 * (telling & ours[path]).total() >= telling.total():
                    shared = theirs[path] & ours[path]
                    found |= Counter({(path, key): number for key, number in shared.items()})
        return found

    def _changes_elsewhere(self, paths: list[str], candidates: set[str]) -> tuple[set[str], set[str]]:
        """The tips with a commit that HEAD lacks and that changes one of the paths, and the blobs that they left."""
        if not paths or not candidates:
            return set(), set()
        folder = os.path.commonpath(paths)
        named = paths if len(paths) < 100 else [folder or "."]  # git's search slows down with each path
        search = ("log", "--source", "--format=%S", "--raw", "--no-abbrev", "--full-history", "--ignore-missing")
        log = git_line(self._top, *search, *sorted(candidates), "^HEAD", "--", *named)
        return set(_TIP.findall(log)), set(_LEFT_BLOB.findall(log))

    def _require_reflog(self) -> None:
        keeps = git_line(self._top, "config", "--type=bool-or-str", "--default=true", "core.logAllRefUpdates")
        if keeps == "false":
            raise GitError("the agent's commits are found in the reflog, and core.logAllRefUpdates turns it off")

    def _empty_tree(self) -> str:
        return git_line(self._top, "hash-object", "-t", "tree", "--stdin")

    def _reflog(self, most: int) -> list[Move]:
        options = (
            "--walk-reflogs",
            f"-{most}",
            "--date=unix",
            "--no-show-signature",
            "--format=%H%x00%P%x00%gd%x00%gs",
        )
        try:
            log = git(self._top, "log", *options, "HEAD", "--")
        except GitError:  # nothing is committed yet
            return []
        return [Move(*entry.split("\0")) for entry in os.fsdecode(log).split("\n")[:-1]]
