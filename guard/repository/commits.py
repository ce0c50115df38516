"""Which commits a run made in a checkout, by its reflog."""

import re
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise, takewhile

from guard.artifacts.git_history import Move, reflog
from guard.base.git import GitError, git_line
from guard.repository.lines import Line, changed_lines

_MOVES = 10_000
_OWN = re.compile(r"(commit|commit \(amend\)|commit \(initial\)|revert):")
_SETTLES_CONFLICT = re.compile(r"commit \((merge|cherry-pick)\):|[^:]*\(continue\):")
_ONLY_VISITS = re.compile(r"(checkout|reset):|.*: Fast-forward$|[^:]*\(start\):|$", re.IGNORECASE)


class Commits:
    def __init__(self, top: str, *, is_new: bool) -> None:
        self._top = top
        self._diff = cache(partial(changed_lines, top))
        self._last_before = None if is_new else next(iter(reflog(top, 1)), None)
        if not self._last_before:
            self._require_reflog()
        self.base: str | None = None
        with suppress(GitError):  # nothing is committed yet
            self.base = git_line(top, "rev-parse", "--verify", "HEAD")
        self.moves: list[Move] = []

    def catch_up(self) -> None:
        self.moves = list(takewhile(lambda move: move != self._last_before, reflog(self._top, _MOVES)))[::-1]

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

    def _require_reflog(self) -> None:
        keeps = git_line(self._top, "config", "--type=bool-or-str", "--default=true", "core.logAllRefUpdates")
        if keeps == "false":
            raise GitError("the agent's commits are found in the reflog, and core.logAllRefUpdates turns it off")

    def _empty_tree(self) -> str:
        return git_line(self._top, "hash-object", "-t", "tree", "--stdin")
