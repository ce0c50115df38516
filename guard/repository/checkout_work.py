"""A run's lines in one checkout: those of its own commits and those not yet committed, each with its author.

A line keeps the author that it had when it was first seen. What was there at the start is nobody's.
"""

import os
import time

from guard.artifacts.git_history import tips
from guard.repository.authors import NOBODY, Author, Authors, author_of_brought
from guard.repository.brought import brought_lines
from guard.repository.claims import assign
from guard.repository.commits import Commits
from guard.repository.lines import Line
from guard.repository.working_tree import WorkingTree


class CheckoutWork:
    def __init__(self, top: str, unwatched: str, old_tips: set[str], *, made_at: float | None = None) -> None:
        """`made_at` is for a worktree that was added during the run, which began with no changes."""
        self.top = top
        self.first_seen = time.time()
        self.looked = made_at or self.first_seen
        self.tree = WorkingTree(top, unwatched)
        self.commits = Commits(top, is_new=bool(made_at))
        self._old_tips = old_tips
        self.lines: list[tuple[Line, Author]] = []
        self.shared_steps: set[tuple[str, str]] = set()  # pairs of blobs with someone else's lines between them
        self._untouched = {} if made_at else self.tree.uncommitted()
        self._claims: list[tuple[str, str, Author]] = []

    @property
    def exists(self) -> bool:
        return os.path.exists(self.top + "/.git")

    def look(self, authors: Authors, own_commits: set[str]) -> None:
        """Call `commits.catch_up` first."""
        now, files = time.time(), self.tree.uncommitted()
        # The lines of what was there at the start are hashed only once it changes, since there may be very many.
        touched = {path: old for path, old in self._untouched.items() if files.get(path) != old}
        self._claims += [(line.own_path, line.key, NOBODY) for line in self.tree.lines(touched)]
        self._untouched = {path: old for path, old in self._untouched.items() if path not in touched}
        changed = {path: versions for path, versions in files.items() if path not in self._untouched}
        lines = self.commits.own_lines() + self.tree.lines(changed)
        known = self._known(lines, authors)
        self._claim([line for line, author in zip(lines, known, strict=True) if not author], authors, own_commits)
        lines += self.commits.lines_of_conflicts()
        found = list(zip(lines, self._known(lines, authors), strict=True))
        self.shared_steps = {line.blobs for line, author in found if not (author and author.span)}
        self.lines = [(line, author) for line, author in found if author and author.span]
        self.looked = now

    def _known(self, lines: list[Line], authors: Authors) -> list[Author | None]:
        prefix = self.top + "/"
        typed = [(path.removeprefix(prefix), key, author) for path, key, author in reversed(authors.typed)]
        claims = [*typed, *self._claims]
        return assign(lines, claims, lambda path: not os.path.lexists(os.path.join(self.top, path)))

    def _claim(self, lines: list[Line], authors: Authors, own_commits: set[str]) -> None:
        by_path = {path: authors.of_file(f"{self.top}/{path}", self.looked) for path in {line.path for line in lines}}
        by_command = [line for line in lines if by_path[line.path].by_command]
        others = self._old_tips | (tips(self.top) - own_commits)
        brought = brought_lines(self.tree, others, by_command, picked=authors.spans.may_have_picked)
        for line in lines:
            author = author_of_brought(by_path[line.path]) if line in brought else by_path[line.path]
            self._claims.append((line.own_path, line.key, author))
