"""Who made a change, from the time of it. Between calls only a file tool's one file is read, and git is not run."""

import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from guard.artifacts.spans import Cause, Span, Spans
from guard.base.files import read_bytes
from guard.records.sidecar import is_sidecar
from guard.repository.lines import LARGEST_TEXT, line_hash

_ALSO_ELSEWHERE = "another branch has the same change"


class Author(NamedTuple):
    span: Span | None  # its maker may be filled in later
    by_command: bool = False
    doubt: str | None = None


NOBODY = Author(None)


def author_of(cause: Cause) -> Author:
    if cause.by == "outside":  # lines that a weak model may have written must not pass as unrecorded
        weak = [span for span in cause.spans if span.weak]
        return Author(weak[-1], not weak[-1].target, cause.doubt) if weak else NOBODY
    span = cause.spans[-1]
    return Author(span, not span.target, cause.doubt)


def author_of_brought(by_time: Author) -> Author:
    """Of a line that another branch has too."""
    return by_time._replace(doubt=_ALSO_ELSEWHERE) if by_time.span and by_time.span.weak else NOBODY


@dataclass
class _Target:
    span: Span
    read_at: float
    changed_at: float | None
    lines: Counter[bytes]


class Authors:
    def __init__(self, spans: Spans) -> None:
        self.spans = spans
        self._targets: dict[str, _Target] = {}
        self._under_edits: dict[str, Cause] = {}  # changes that a file tool has since hidden the time of
        self._file_tools: list[Span] = []
        self._returned: set[str] = set()  # what changes these before their call is over is a hook
        self.typed: list[tuple[str, str, Author]] = []  # claims, by absolute path, for what Writes and Edits left

    def before_file_tool(self, span: Span, path: str, since: float) -> None:
        self._file_tools.append(span)
        self._returned.discard(path)
        target = self._targets[path] = _read(span, path)
        if target.changed_at and target.changed_at > since:
            self._note_unless_tool(path, self.spans.explain(path, since, target.changed_at))

    def after_file_tool(self, path: str) -> None:
        self._returned.discard(path)
        self.read_targets()
        self._returned.add(path)

    def read_targets(self) -> None:
        for path, before in list(self._targets.items()):
            has_ended = before.span.end is not None
            if _changed_at(path) != before.changed_at:
                after = self._targets[path] = _read(before.span, path)
                cause = self.spans.explain(path, before.read_at, after.changed_at or after.read_at)
                if self._note_unless_tool(path, cause):
                    changes = (("+", after.lines - before.lines), ("-", before.lines - after.lines))
                    author = author_of(cause)._replace(by_command=path in self._returned)
                    self.typed += [
                        (path, sign + line_hash(text), author) for sign, lines in changes for text in lines.elements()
                    ]
            if has_ended:
                del self._targets[path]

    def of_file(self, path: str, since: float) -> Author:
        """Of the lines that no Write or Edit accounts for."""
        earlier = self._under_edits.get(path)
        if earlier and earlier.by == "outside":
            return author_of(earlier)
        if moment := _changed_at(path):
            cause = self.spans.explain(path, since, moment)
            return author_of(earlier if earlier and cause.by == "tool" else cause)
        # A deletion leaves only its folder's time. If the run has since put a file there, it is the last command's.
        folder = os.path.dirname(path)
        while not (os.path.isdir(folder) and (moment := _changed_at(folder))):
            folder = os.path.dirname(folder)
        cause = self.spans.explain(path, since, moment)
        commands = sorted((span for span in cause.spans if not span.target), key=lambda span: bool(span.maker))
        if commands and cause.by in ("outside", "tool") and self._put_file_in(folder, moment):
            cause = Cause("command", commands, cause.weak_rival)
        return author_of(cause)

    def forget_causes(self) -> None:
        self._under_edits = {}

    def _note_unless_tool(self, path: str, cause: Cause) -> bool:
        """True if it is a file tool's change."""
        is_tool = cause.by != "outside" and bool(cause.spans[-1].target)
        if not is_tool and self._under_edits.setdefault(path, cause).by != "outside":
            self._under_edits[path] = cause
        return is_tool

    def _put_file_in(self, folder: str, moment: float) -> bool:
        if any(span.holds(moment) for span in self._file_tools):
            return True
        return any((_changed_at(f"{folder}/{name}") or 0) >= moment for name in filter(is_sidecar, os.listdir(folder)))


def _changed_at(path: str) -> float | None:
    try:
        return os.lstat(path).st_ctime
    except OSError:
        return None


def _read(span: Span, path: str) -> _Target:
    target = _Target(span, time.time(), _changed_at(path), Counter())
    with suppress(OSError):
        if os.path.getsize(path) <= LARGEST_TEXT:
            target.lines.update(read_bytes(path).removesuffix(b"\n").split(b"\n"))
    return target
