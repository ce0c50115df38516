"""Who changed each watched file. A change is, by the first rule that fits:

1. just what a Write, an Edit or --output left: that response's model's;
2. brought in by git, or a copy of recorded text: still its own maker's, or nobody's;
3. made while a command, MCP call or hook of the run was going: the run's, made by a command;
4. made at any other time: not the run's.
"""

import os
import stat
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from guard.artifacts.from_git import GitWatch
from guard.artifacts.patterns import Artifacts
from guard.artifacts.recorded_text import RecordedTexts
from guard.artifacts.spans import CHANGED_OUTSIDE, Cause, Span, Spans
from guard.base.files import sha256_of
from guard.records.types import Change, FileSeal


class Stamp(NamedTuple):
    """Differs after any change to a file."""

    inode: int
    size: int
    changed_ns: int


@dataclass
class Claim:
    """The run's part in a file's present text."""

    whole: bool = False  # nothing is left of the text that it found
    by_command: bool = False
    spans: list[Span] = field(default_factory=list)
    sources: list[FileSeal] = field(default_factory=list)
    doubt: str | None = None
    weak_rival: bool = False

    @property
    def tainted(self) -> bool:
        return self.weak_rival or any(span.weak for span in self.spans)

    def adding(self, cause: Cause) -> Self:
        self.spans += [span for span in cause.spans if span.weak or span.end is None or span is cause.spans[-1]]
        self.weak_rival |= cause.weak_rival
        self.doubt = cause.doubt or self.doubt
        return self


@dataclass(slots=True)
class WatchedFile:
    path: str
    looked: float
    stamp: Stamp | None = None
    at_start: str | None = None  # each of these three is a SHA-256, or None for no file
    before: str | None = None  # the text that the claim builds on
    after: str | None = None
    claim: Claim | None = None
    changed_outside: bool = False  # and not by git

    @property
    def change(self) -> Change:
        if not self.claim or (self.before == self.after and not self.is_exact):
            return "none"
        if self.after is None:
            return "deleted"
        return "created" if self.before is None else "rewritten" if self.claim.whole else "edited"

    @property
    def is_exact(self) -> bool:
        return bool(self.claim and self.after and self.claim.whole and not (self.claim.by_command or self.claim.doubt))


class Authorship:
    def __init__(self, artifacts: Artifacts, spans: Spans, texts: RecordedTexts) -> None:
        self.artifacts = artifacts
        self._texts = texts
        self._spans = spans
        self._began = time.time()
        self._files: dict[str, WatchedFile] = {}
        self._git = GitWatch(root for root, _ in artifacts.entries)
        self.adopt_present_files()

    def adopt_present_files(self) -> None:
        """What they hold now is no work of the run's."""
        now = time.time()
        for path in self.artifacts.files() - self._files.keys():
            stamp = _stamp(path)
            sha256 = _content(path, stamp)
            self._files[path] = WatchedFile(path, now, stamp, sha256, sha256, sha256)
        self._texts.remember(self._files)

    def look_at(self, target: str) -> None:
        """Before and after a file tool. `target` has no links in it."""
        links = [path for path in self.artifacts.literals if os.path.realpath(path) == target]
        self._look({*links, target} if self.artifacts.holds(target) else links)

    def look_at_literals(self) -> None:
        self._look(self.artifacts.literals)

    def look_at_all(self) -> list[WatchedFile]:
        """The literal artifacts, and the other files that have changed."""
        self._look(self.artifacts.files() | self._files.keys())
        literals = set(self.artifacts.literals)
        changed = (file for file in self._files.values() if file.path in literals or file.change != "none")
        return sorted(changed, key=lambda file: file.path)

    def _look(self, paths: Iterable[str]) -> None:
        changed = []
        for path in paths:
            file = self._files.get(path) or self._files.setdefault(path, WatchedFile(path, self._began))
            now, stamp = time.time(), _stamp(path)
            if stamp != file.stamp:
                changed.append((file, _content(path, stamp), self._cause(file, stamp)))
            file.stamp, file.looked = stamp, now
        new = [file.path for file, sha256, cause in changed if sha256 not in (None, file.after) and cause.by != "tool"]
        brought = self._git.brought(new, picked=self._spans.may_have_picked)
        for file, sha256, cause in changed:
            if cause.by == "tool" or sha256 != file.after:
                self._attribute(file, sha256, cause, by_git=file.path in brought)

    def _cause(self, file: WatchedFile, stamp: Stamp | None) -> Cause:
        if stamp:
            return self._spans.explain(file.path, file.looked, stamp.changed_ns / 1e9)
        return Cause("command" if self._spans.any_command() else "outside")  # a deletion leaves no time

    def _attribute(self, file: WatchedFile, sha256: str | None, cause: Cause, *, by_git: bool) -> None:
        claim, file.after = file.claim or Claim(doubt=CHANGED_OUTSIDE if file.changed_outside else None), sha256
        if cause.by == "tool" and cause.spans[-1] not in claim.spans:  # a second change in one call is a hook's
            file.claim, file.changed_outside = self._by_tool(file, claim, cause), False
        elif by_git or sha256 == file.at_start:
            file.before, file.claim, file.changed_outside = sha256, None, False
        elif cause.by != "outside" or any(span.weak for span in (*claim.spans, *cause.spans)):
            file.claim = self._by_command(file, claim, cause)  # weak text is never left to pass as unrecorded
        else:
            file.before, file.claim, file.changed_outside = sha256, None, True

    def _by_tool(self, file: WatchedFile, claim: Claim, cause: Cause) -> Claim:
        span = cause.spans[-1]
        if span.content == file.after:
            return Claim(whole=True, spans=[span])
        if span.content:  # a Write, whose text something has changed already, or which failed
            return self._by_command(file, Claim(whole=True) if span.succeeded else claim, cause)
        if not span.is_gated and any(each.maker and not each.target for each in cause.spans):
            # A command of the same response may have put the text there that the Edit then changed.
            claim.by_command, claim.sources = True, [*claim.sources, *self._texts.seals_of_named_files(file.path)]
        return claim.adding(cause)

    def _by_command(self, file: WatchedFile, claim: Claim, cause: Cause) -> Claim:
        claim.by_command = True
        copied = self._texts.seals_behind(file.after, file.path) if file.after else []
        if copied or not file.after:
            claim.whole, claim.sources = True, copied
        return claim.adding(cause)


def _stamp(path: str) -> Stamp | None:
    """None for anything but a regular file."""
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return Stamp(facts.st_ino, facts.st_size, facts.st_ctime_ns) if stat.S_ISREG(facts.st_mode) else None


def _content(path: str, stamp: Stamp | None) -> str | None:
    """Its SHA-256. A file that can't be read is as good as none."""
    try:
        return sha256_of(path) if stamp else None
    except PermissionError:
        return None
