"""When a run could change files. A file's ctime, which no tool can set back, then tells whose a change is.

Each run notes its spans in the state folder, so that runs that overlap can tell their changes apart.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from guard.artifacts.patterns import Entry, matches
from guard.base.codec import dumps, loads
from guard.base.files import append_lines, is_locked, read_bytes
from guard.policy.rules import Maker
from guard.records.state import StateDir

CHANGED_OUTSIDE = "something else changed the file during this run"
_CONTESTED = "a run that overlapped this one may have changed the file"

# Files are stamped from a clock that ticks every few milliseconds, and the client rounds its own times down.
_EARLY, _LATE = 0.011, 0.001


class Span(msgspec.Struct, eq=False, array_like=True, tag=True):
    number: int
    start: float
    end: float | None = None
    target: str | None = None  # a file tool's one file. A command, an MCP call or a hook may change any
    content: str | None = None  # for a Write, which keeps nothing of what it finds: the SHA-256 of what it is given
    succeeded: bool = False  # as far as is known yet
    is_gated: bool = True  # if not, it opened with its response, and says nothing of the order of that one's calls
    weak: bool = False  # its maker was below the floor, or is not known yet
    maker: Maker | None = None  # None for a hook or a script, too
    call: str | None = None  # its ID, unless the span stands for more than that call

    def overlaps(self, since: float, until: float) -> bool:
        return self.start - _EARLY <= until and (self.end is None or since <= self.end + _LATE)

    def holds(self, moment: float) -> bool:
        # Some file systems keep only whole seconds.
        return self.overlaps(moment, moment + moment.is_integer())


class Watch(msgspec.Struct, array_like=True, tag=True):
    """Where a run works."""

    client: str  # two policies may guard one client, and then both note its calls
    folder: str
    artifacts: list[Entry]
    repository: str | None = None

    def holds(self, path: str) -> bool:
        return bool(self.repository and _is_in(self.repository, path)) or matches(self.artifacts, path)


@dataclass
class Cause:
    """Of a file's latest change."""

    by: Literal["tool", "command", "either run", "outside"]
    spans: list[Span] = field(default_factory=list)  # ours that may have had a part in it, the likeliest last
    weak_rival: bool = False  # a weak call of another run may have had a part in it

    @property
    def doubt(self) -> str | None:
        if self.by == "outside":
            return CHANGED_OUTSIDE
        return _CONTESTED if self.by == "either run" or self.weak_rival else None


class Spans:
    def __init__(self, state: StateDir, run_id: str) -> None:
        self._state = state
        self._run_id = run_id
        self._began = 0.0
        self._client = ""
        self._spans: dict[int, Span] = {}
        self._opened = 0
        self._calls: set[str] = set()
        self.may_have_picked = False  # whether a command named a way to take changes from one commit
        self._rivals_read = 0.0
        self._rivals: dict[str, tuple[int, Watch, list[Span]]] = {}  # by run ID, with the size of its file

    def watch(self, watch: Watch) -> None:
        self._client, self._began = watch.client, self._began or time.time()
        self.note(watch)

    def open(self, start: float | None = None, target: str | None = None, content: str | None = None) -> Span:
        """Call `note` once it is filled in."""
        self._opened += 1
        span = self._spans[self._opened] = Span(self._opened, start or time.time(), None, target, content)
        return span

    def open_unjudged(self) -> None:
        """In observe mode, from here on no witness sees who acts."""
        span = self.open()
        span.weak = True
        self.note(span)

    def taint_commands(self) -> None:
        for span in self._spans.values():
            if not span.target and span.end is None:
                span.weak, span.call = True, None
                self.note(span)

    def note(self, value: Span | Watch) -> None:
        if isinstance(value, Span) and value.call:
            self._calls.add(value.call)
        append_lines(f"{self._state.spans}/{self._run_id}", [dumps(msgspec.to_builtins(value))])

    def close(self, span: Span, end: float | None = None) -> None:
        span.end = end or time.time()
        self.note(span)

    def cancel(self, span: Span) -> None:
        """Its call never ran."""
        self._spans.pop(span.number, None)
        span.start, span.weak = 0, False
        self.close(span, 1)

    def any_open(self) -> bool:
        return any(span.end is None for span in self._spans.values())

    def any_command(self) -> bool:
        return any(not span.target for span in self._spans.values())

    def explain(self, path: str, since: float, moment: float) -> Cause:
        """The file was last looked at `since`, and last changed at `moment`."""
        real = os.path.realpath(path)
        ours = [
            span for span in self._spans.values() if span.target in (None, real) and span.overlaps(since, moment + 1)
        ]
        going = [span for span in ours if span.holds(moment)]
        rivals = list(self._rival_spans(path, since, moment + moment.is_integer()))
        weak_rival = any(span.weak for span in rivals)
        rivals = [span for span in rivals if span.holds(moment)]
        if not going:
            return Cause("outside", [span for span in ours if span.start <= moment], weak_rival)
        latest = max(going, key=lambda span: span.number)
        ours = [*(span for span in ours if span is not latest and span.start <= moment), latest]
        if latest.target:  # a tool that names the file outranks a command that merely could have changed it
            return Cause("either run" if any(span.target for span in rivals) else "tool", ours, weak_rival)
        if any(span.target for span in rivals):
            return Cause("outside", ours, weak_rival)
        return Cause("either run" if rivals else "command", ours, weak_rival)

    def end(self) -> None:
        """Close what is open, and remove the notes that no run in progress can need."""
        for span in self._spans.values():
            if span.end is None:
                self.close(span)
        others = {name: self._modified(name) for name in os.listdir(self._state.spans)}
        going = [name for name in others if name != self._run_id and self._is_going(name)]
        needed_since = min((self._modified(name, self._state.locks) for name in going), default=float("inf"))
        for name, modified in others.items():
            if name not in going and modified < needed_since:
                with suppress(FileNotFoundError):
                    os.unlink(f"{self._state.spans}/{name}")

    def _rival_spans(self, path: str, since: float, until: float) -> Iterator[Span]:
        if until + 1 > self._rivals_read:  # a span is noted before its call runs, so an older change needs no new look
            self._read_rivals()
        real = os.path.realpath(path) if self._rivals else path
        for _, watch, spans in self._rivals.values():
            going = [span for span in spans if span.target in (None, real) and span.overlaps(since, until)]
            if watch.client == self._client:  # only what that run alone has seen can be a rival
                going = [span for span in going if (span.call or span.weak) and span.call not in self._calls]
            is_watched = any(not span.target for span in going) and watch.holds(path)
            # A command could change any file. It is suspected for what its run watches, and if weak for its folder.
            yield from (
                each for each in going if each.target or is_watched or (each.weak and _is_in(watch.folder, path))
            )

    def _read_rivals(self) -> None:
        known, self._rivals, self._rivals_read = self._rivals, {}, time.time()
        for name in os.listdir(self._state.spans):
            # A run that died left its spans open. Its commands may have outlived it, but not into a later run.
            if name != self._run_id and (self._modified(name) >= self._began - _EARLY or self._is_going(name)):
                with suppress(FileNotFoundError):
                    rival, path = known.get(name), f"{self._state.spans}/{name}"
                    if not rival or rival[0] != os.path.getsize(path):
                        rival = _parse(read_bytes(path))
                    self._rivals[name] = rival

    def _is_going(self, run_id: str) -> bool:
        return is_locked(f"{self._state.locks}/{run_id}")

    def _modified(self, name: str, folder: str | None = None) -> float:
        try:
            return os.path.getmtime(f"{folder or self._state.spans}/{name}")
        except FileNotFoundError:
            return 0


def _is_in(folder: str, path: str) -> bool:
    return path.startswith(folder + "/")


def _parse(content: bytes) -> tuple[int, Watch, list[Span]]:
    watch, spans = Watch("", "", []), {}
    for line in content.splitlines():
        with suppress(ValueError):  # a line that is being written
            note = msgspec.convert(loads(line), Span | Watch)
            if isinstance(note, Watch):
                watch = note
            else:
                spans[note.number] = note
    return len(content), watch, list(spans.values())
