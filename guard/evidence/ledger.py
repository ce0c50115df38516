"""What the processes of one run share: a small state, changed under a lock, and a log that only grows.

Everything here is a plain value that `marshal` can hold, as that is the one format a hook loads for free.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import marshal
import os

from guard.base.codec import dumps
from guard.base.files import is_locked, lock_folder, read_bytes, size_of
from guard.client.checkouts import Checkout
from guard.client.transcript import Reader
from guard.evidence.saving import Update, finish_interrupted
from guard.records import journal, sidecar
from guard.records.state import StateDir
from guard.records.verdict import UNVERIFIED, worst

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self

    from guard.evidence.shapes import Fault, OpenCall, Origin, Session
    from guard.policy.rules import Policy
    from guard.records.journal import Record
    from guard.records.verdict_type import Verdict

_JOURNAL_ONLY = ("call", "call_denied", "usage", "seal")
_REMEMBERED = 256


class Thread(Reader):
    """How far one transcript file has been read: the main conversation's or a subagent's."""

    HANDED_BACK = "handed back"  # as `last_text`: the subagent answered through a tool

    def __init__(self, session: str = "", agent_id: str | None = None) -> None:
        super().__init__()
        self.session = session
        self.agent_id = agent_id
        self.agent_type: str | None = None
        self.started_by_call = False
        self.in_history = False
        # Each is an offset and a hash of the bytes before it, to notice a file that was rewritten.
        self.cursor = self.last_response = (0, "")
        self.origin: Origin | None = None
        self.calls: dict[str, list[OpenCall]] = {}
        self.last_text = ""  # a key of the latest text
        self.answered = False  # whether that text ended a turn that nothing has followed
        self.asked: str | None = None
        self.served: str | None = None
        self.unexplained_start: str | None = None  # a subagent's first model, while the one asked for is unknown
        self.command_model: str | None = None


class Ledger:
    def __init__(self, state: StateDir, folder: str) -> None:
        self._folder = folder
        self._mutex = -1
        self._records: list[Record] = []
        self._saved = b""
        self.state_path = state.path
        self.wrapped = False  # by `run`; otherwise installed hooks begin and seal a run at each prompt
        self.lock: str | None = None
        self.client_pid: str | None = None
        self.has_own_writers = False  # the user's hooks and commands, which change files with no tool call
        self.main_agent: str | None = None
        self.pipeline = ""
        self.enforcing = True
        self.cwd = ""
        self.literals: list[str] = []
        self.globs: list[tuple[str, str]] = []
        self.last_folder = ""  # where an agent last worked
        self.worktrees: dict[str, str] = {}  # those that an agent has worked in, with the time at which each was made
        self.sessions: dict[str, Session] = {}
        self.threads: dict[tuple[str, str | None], Thread] = {}
        self.spawns: dict[str | None, Origin | None] = {}  # by the delegating call's ID; None is the latest
        self.agent_models: dict[str, str] = {}  # by agent ID: what the parent says it was started on
        self.delegators: set[tuple[str, str] | None] = set()  # responses that a forked subagent may repeat
        self.main_responses = self.responses_before_prompt = 0
        self.history_is_clean = False  # so there is no need to read it for weak turns
        self.has_halted = False
        self.client_version: str | None = None
        self.witnesses: dict[str, list[str]] = {}
        self.asked: str | None = None
        self.served: str | None = None
        self.last_announcement: str | None = None
        self.switches: dict[str, list[dict[str, Any]]] = {"allowed": [], "announced": [], "found": []}
        self.next_run()

    def next_run(self) -> None:
        self.run_id = journal.new_run_id()
        self.started_at: str | None = None
        self.prompt_id: str | None = None
        self.first: Origin | None = None
        self.seen: set[tuple[str | None, str]] = set()  # agent type and model
        self.fault: Fault | None = None
        self.proof_lost = False  # for good: no retry makes up for it
        self.awaited: set[tuple[str, str | None]] = set()  # threads that gave an answer which is not on disk
        self.turn_ended = False
        self.client_error: str | None = None
        self.earlier_weak: dict[str, int] | None = None
        self.held_starts: dict[str, list[Record]] = {}  # by artifact
        self.counted: dict[str, int] = {}
        self.sealed: Verdict | None = None
        self.sealed_contents = ""
        self.changed_since_seal = True
        self._entries: list[str] = []
        self._log_is_stale = True

    def start_over(self, model: str | None) -> None:
        """For a retry: the run goes on, in a new client, from before its fault."""
        self.seen, self.fault, self.first, self.earlier_weak, self.client_error = set(), None, None, None, None
        self.client_pid, self.asked, self.served = None, model, None
        self.switches = {where: [] for where in self.switches}

    @classmethod
    def peek(cls, folder: str) -> Self:
        """A copy to look at, taken without the lock."""
        ledger = cls(StateDir(folder), folder)
        ledger._log_is_stale = False
        ledger._saved = read_bytes(folder + "/state")
        vars(ledger).update(marshal.loads(ledger._saved))
        ledger.threads = {key: _thread(values) for key, values in vars(ledger)["threads"].items()}
        return ledger

    @classmethod
    def open(cls, folder: str, create_in: StateDir | None = None) -> Self:
        """Locked, for a `with` block. Given a state folder, a missing or dead ledger is made anew."""
        mutex = _lock_or_make(folder, create_in) if create_in else lock_folder(folder)
        try:
            finish_interrupted(folder)
            ledger = cls.peek(folder) if not create_in or os.path.exists(folder + "/state") else None
            if create_in and not (ledger and ledger.is_alive):
                ledger = cls(create_in, folder)
            assert ledger
        except BaseException:
            os.close(mutex)
            raise
        ledger._mutex = mutex
        return ledger

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.flush()
        finally:
            os.close(self._mutex)

    @property
    def folder(self) -> str:
        return self._folder

    @property
    def state(self) -> StateDir:
        return StateDir(self.state_path)

    @property
    def is_new(self) -> bool:
        return not self._saved

    @property
    def is_alive(self) -> bool:
        return self.lock is None or is_locked(f"{self.state.locks}/{self.lock}")

    @property
    def forks(self) -> list[Thread]:
        """A command that forks has no response of its own. It hands in that of a subagent that no call started."""
        if self.main_responses > self.responses_before_prompt:
            return []
        answered = (thread for thread in self.threads.values() if thread.agent_id and thread.answered)
        return [thread for thread in answered if not (thread.origin or thread.started_by_call)]

    def weak(self, policy: Policy) -> list[tuple[str | None, str]]:
        """Each agent type and model that has served below its floor."""
        return [(agent, model) for agent, model in self.seen if policy.refusal(model, agent)]

    def record(self, event: str, /, **fields: object) -> None:
        record = journal.new_record(event, self.run_id, self.pipeline, **fields)
        self._records.append(record)
        if event not in _JOURNAL_ONLY:
            self.note("record", record=record)

    def note(self, kind: str, /, **fields: object) -> None:
        """Add to the run's private log, which the seal reads."""
        self._entries.append(dumps({"kind": kind} | fields))
        self.changed_since_seal |= kind != "record"

    def condemn(self, verdict: Verdict, reason: str, origin: Origin | None = None) -> bool:
        """Nothing gets through from here on. True if this is news."""
        self.proof_lost |= verdict == UNVERIFIED and origin is None
        if self.fault and worst(self.fault["verdict"], verdict) == self.fault["verdict"]:
            return False
        self.fault = {"verdict": verdict, "reason": reason, "origin": origin}
        self.changed_since_seal = True
        if self.enforcing:
            self.record("halt", verdict=verdict, reason=reason)
        return True

    def fail(self, component: str, reason: str, origin: Origin | None = None) -> None:
        """A failure that leaves the run without proof."""
        self.record("error", component=component, reason=reason)
        self.condemn(UNVERIFIED, reason, origin)

    def has_witnessed(self, event: str, witness: str) -> bool:
        return witness in self.witnesses.get(event, ())

    def is_news(self, event: str, witness: str) -> bool:
        """Several hooks may report one event. It is new the first time, and when one of them reports it again."""
        others = self.witnesses.pop(event, [])
        others = [] if witness in others else others
        self.witnesses[event] = [*others, witness]
        if len(self.witnesses) > _REMEMBERED:
            del self.witnesses[next(iter(self.witnesses))]
        return not others

    def flush(self, *, sync: bool = False) -> None:
        records, entries, self._records, self._entries = self._records, self._entries, [], []
        for_sidecars = self._for_sidecars(records)
        values = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        values["threads"] = {key: vars(thread) for key, thread in self.threads.items()}
        state = marshal.dumps(values, 2)  # version 2 gives equal bytes for equal values
        if not (records or entries or self._log_is_stale) and state == self._saved:
            return
        log_kept = 0 if self._log_is_stale else max(size_of(self._folder + "/log"), 0)
        blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, {_signal.SIGTERM})
        try:
            Update(self._folder, state, log_kept, entries).save_with(records, self.state, sync=sync)
            self._saved, self._log_is_stale = state, False
            for artifact, due in for_sidecars.items():
                sidecar.append(artifact, due)
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)

    def _for_sidecars(self, records: list[Record]) -> dict[str, list[Record]]:
        """A mere start waits for the next event, or the seal, wherever it would get in the agent's way."""
        records = [record for record in records if record["event"] not in _JOURNAL_ONLY]
        due = {artifact: self.held_starts.pop(artifact, []) + records for artifact in self.literals if records}
        if all(record["event"] == "start" for record in records):
            self.held_starts |= {artifact: due.pop(artifact) for artifact in list(due) if self._would_hinder(artifact)}
        return due

    def _would_hinder(self, artifact: str) -> bool:
        """`mkdir` and `git clone` trip over a new folder, and `git pull` and `git checkout` over a changed file."""
        folder = os.path.dirname(artifact)
        # An observing run must show at once, as it may die after a weak write.
        return not os.path.isdir(folder) or (self.enforcing and Checkout.around(folder) is not None)


def _lock_or_make(folder: str, state: StateDir) -> int:
    while True:
        try:
            return lock_folder(folder)
        except FileNotFoundError:  # it is new, or a hook of another scope has just ended the session
            state.create()
            try:
                os.mkdir(folder)
            except FileExistsError:
                pass


def _thread(values: dict[str, Any]) -> Thread:
    thread = Thread()
    vars(thread).update(values)
    return thread
