"""`run --git`: following a run through its checkouts, and writing its record."""

import math
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from guard.artifacts.git_history import stashes, tips
from guard.artifacts.recorded_text import RecordedTexts
from guard.artifacts.spans import Span, Spans
from guard.base.errors import UsageError
from guard.base.files import replace_file
from guard.base.git import GitError, git
from guard.client.checkouts import Checkout
from guard.judge.verdict import BELOW_FLOOR
from guard.policy.rules import Policy
from guard.records.sidecar import SUFFIX
from guard.records.state import StateDir
from guard.records.types import Seal
from guard.repository.authors import Authors
from guard.repository.checkout_work import CheckoutWork
from guard.repository.lines import RECORDS, Line
from guard.repository.record import LINES_TYPE, RunRecord, Statement, Subject, Work, read_records, records_in


class Recording:
    def __init__(self, folder: str, policy: Policy, spans: Spans, state: StateDir, texts: RecordedTexts) -> None:
        if not (checkout := Checkout.around(folder)):
            raise UsageError(f"--git needs a git checkout, and {folder} is in none. Run it in one, or use --artifact.")
        self.top, self._main = checkout.top, checkout.main
        self._policy, self._spans, self._authors = policy, spans, Authors(spans)
        self._texts = texts
        self._began = time.time()
        self._state = os.path.realpath(state.path) + "/"
        try:
            self._old_tips = tips(self.top) | stashes(self.top)
            self._home = CheckoutWork(self.top, self._state, self._old_tips)
        except GitError as error:
            raise UsageError(f"--git can't read the checkout {self.top}: {error}") from None
        self._checkouts = {self.top: self._home}
        self._current: CheckoutWork | None = self._home
        self._last_command: Span | None = None
        self._written: list[str] = []

    def visit(self, folder: str) -> None:
        """The agent works in this folder, perhaps a worktree."""
        left, self._current = self._current, self._checkout_around(folder)
        if left not in (self._current, self._home, None):  # a worktree may be removed once it is left
            with suppress(GitError, OSError):
                self._look()

    def before_call(self, span: Span) -> None:
        """A call that may change files is about to run."""
        span.start = math.inf  # so that nothing found here is taken for its work
        try:
            self._authors.read_targets()
            if not span.target:
                self._before_command(span)
            elif checkout := self._checkout_around(os.path.dirname(span.target)):
                self._authors.before_file_tool(span, span.target, max(checkout.looked, checkout.first_seen))
        finally:
            span.start = time.time()

    def after_file_tool(self, target: str) -> None:
        """Its lines are the model's, whatever a hook or a person does to the file next."""
        self._authors.after_file_tool(target)

    def write(self, seal: Seal) -> list[str]:
        """The same record in each checkout that holds the run's lines, so that their branches merge."""
        self._find_added_worktrees()
        self._look()
        changed = [checkout for checkout in self._checkouts.values() if checkout.lines]
        was_merged = any(move.action.startswith(("merge", "cherry-pick")) for move in self._home.commits.moves)
        holders = {checkout.top if checkout.exists else self.top for checkout in changed}
        holders |= {self.top} if changed and was_merged else set()
        paths = [f"{top}/{RECORDS}/{seal.run_id}.json" for top in sorted(holders)]
        for path in set(self._written) - set(paths):
            Path(path).unlink(missing_ok=True)
        content = self._statement(seal).encoded()
        for path in paths:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            replace_file(path, content, sync=True)
        self._written = paths
        return paths

    def _before_command(self, span: Span) -> None:
        last, self._last_command = self._last_command, span
        if last and last.maker and span.maker and last.maker.model != span.maker.model:
            with suppress(GitError, OSError):  # the look at the end still finds the lines
                self._look()

    def _look(self) -> None:
        self._authors.read_targets()
        present = [checkout for checkout in self._checkouts.values() if checkout.exists]
        for checkout in present:
            checkout.commits.catch_up()
        own_commits = {commit for checkout in self._checkouts.values() for commit in checkout.commits.made()}
        for checkout in present:
            checkout.look(self._authors, own_commits)
        self._authors.forget_causes()

    def _checkout_around(self, folder: str) -> CheckoutWork | None:
        if not (checkout := Checkout.around(folder)) or checkout.main != self._main:
            return None
        if checkout.top not in self._checkouts:
            with suppress(GitError, OSError):  # its lines stay unrecorded
                is_new = checkout.top != checkout.main and os.path.getmtime(checkout.top + "/.git") >= self._began
                made_at = os.path.getmtime(checkout.top + "/.git") if is_new else None
                self._checkouts[checkout.top] = CheckoutWork(checkout.top, self._state, self._old_tips, made_at=made_at)
        return self._checkouts.get(checkout.top)

    def _find_added_worktrees(self) -> None:
        """A command can add one and work in it while the agent stays where it is."""
        for pointer in Path(self._home.tree.repository).glob("worktrees/*/gitdir"):
            with suppress(OSError):
                link = pointer.parent / os.fsdecode(pointer.read_bytes()).removesuffix("\n")
                if self._spans.explain(str(link), self._began, link.stat().st_mtime).by == "command":
                    self._checkout_around(str(link.parent))

    def _weak_texts(self) -> set[str]:
        """Their blobs, from the records. Those of committed sidecars are remembered too."""
        names = os.fsdecode(git(self.top, "ls-files", "-z")).split("\0")
        self._texts.remember(f"{self.top}/{name.removesuffix(SUFFIX)}" for name in names if name.endswith(SUFFIX))
        records, _ = read_records(records_in(self.top))
        weak = (record for record in records.values() if record.seal.verdict == BELOW_FLOOR)
        return {blob for record in weak for work in record.files for _, blob in work.steps}

    def _statement(self, seal: Seal) -> Statement[RunRecord]:
        works: dict[tuple[object, ...], Work] = {}
        blobs, weak_texts, has_weak_sidecar = {}, cache(self._weak_texts), cache(self._texts.is_weak_copy)

        def is_weak_copy(top: str, line: Line) -> bool:
            is_text = line.is_added and line.number > 0
            return is_text and (line.blobs[1] in weak_texts() or has_weak_sidecar(f"{top}/{line.path}"))

        for checkout in self._checkouts.values():
            for line, (span, by_command, doubt) in checkout.lines:
                model = span.maker.model if span and span.maker else None
                if by_command and is_weak_copy(checkout.top, line):
                    model, doubt = None, "it is a copy of a file that a run below the floor left"
                if (kind := (line.own_path, model, by_command, doubt)) not in works:
                    works[kind] = Work(line.own_path, model and self._policy.recorded(model), [], [], by_command, doubt)
                work, (old, new) = works[kind], line.blobs
                (work.added if line.is_added else work.removed).append(line.key[1:])
                if line.blobs not in checkout.shared_steps and line.blobs not in work.steps:
                    work.steps.append(line.blobs)
                blobs[line.path] = new if new.strip("0") else old
        shareable = msgspec.structs.replace(seal, artifacts=[])  # their paths are this machine's
        return Statement(
            subject=[Subject(path, {"gitBlob": blob}) for path, blob in sorted(blobs.items())],
            predicate_type=LINES_TYPE,
            predicate=RunRecord(shareable, int(self._began), self._home.commits.base, list(works.values())),
        )
