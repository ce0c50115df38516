"""From a payload to its handler, and from a failure to its record."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys

from guard.base.errors import describe, describe_for_record
from guard.client.payloads import GATE_FAILED, Payload, Reply
from guard.hooks.context import PROBE_VARIABLE, Hook, Options
from guard.hooks.events import EVENTS, GATE, SWITCH_GUARD
from guard.records import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.policy.rules import Policy

_GATE_MARGIN = 20


class Dispatch:
    """Keeps what is known so far, so that a failure at any step is reported as fully as it can be."""

    def __init__(self) -> None:
        self.options: Options | None = None
        self.payload: Payload | None = None
        self.policy: Policy | None = None
        self.hook: Hook | None = None

    def answer(self, words: list[str]) -> Reply:
        self.options = Options(words)
        self.payload = Payload.read(sys.stdin.buffer)
        event = EVENTS.get(self.payload.event)
        if event is None:
            return Reply()
        self.policy = self.options.load_policy()
        if folder := os.environ.get(PROBE_VARIABLE):
            from guard.hooks.probe import show_presence

            return show_presence(folder, self.payload.event, self.options)
        self.hook = Hook(self.options, self.payload, self.policy)
        if self.hook.host and not self.policy.enforcing:
            return Reply()  # `run` keeps the records
        waits = self.policy.gate_deadline + _GATE_MARGIN if event.component == GATE else event.deadline
        _signal.alarm(int(waits) + 1)
        handler = getattr(__import__(f"guard.hooks.{event.module}", fromlist=[""]), event.handler)
        reply: Reply = handler(self.hook)
        return reply

    @property
    def component(self) -> str:
        return EVENTS[self.payload.event].component if self.payload else GATE  # it may be, so it must fail like it

    def failure(self, error: BaseException) -> Reply:
        name = GATE_FAILED if self.component == GATE else f"the {self.component.replace('_', ' ')} failed"
        message = f"{name}: {describe(error)}"
        mode = self.policy.mode if self.policy else self.options and self.options.flags.mode
        if mode == "observe":
            return Reply(stderr=Reply.refuse(message).stderr)
        if self.component == GATE:
            return Reply.halt(message)
        return Reply.refuse(message) if self.component == SWITCH_GUARD else Reply.tell_user(message)

    def record(self, error: BaseException) -> None:
        reason = describe_for_record(error)
        if os.environ.get(PROBE_VARIABLE):
            return
        try:
            self._record_in_run(reason)
        except Exception:
            self._record_alone(reason)

    def _record_in_run(self, reason: str) -> None:
        if self.hook is None:
            raise LookupError
        with self.hook.ledger() as ledger:
            ledger.literals, literals = [], ledger.literals  # a sidecar may be the very thing that fails
            # Without the gate's or the last check's word, the run has no proof.
            if self.component in (GATE, "seal"):
                ledger.fail(self.component, f"the {self.component} failed: {reason}")
            else:
                ledger.record("error", component=self.component, reason=reason)
            ledger.flush()
            ledger.literals = literals

    def _record_alone(self, reason: str) -> None:
        from guard.policy.validation import pipeline_name

        options = self.options or Options([])
        flags = options.flags
        default = os.path.basename(os.path.dirname(flags.config) if flags.config else flags.folder)
        pipeline = self.policy.pipeline if self.policy else flags.pipeline or options.last("label") or default
        run_id = options.last("run") or ""
        record = journal.new_record("error", run_id, pipeline_name(pipeline), component=self.component, reason=reason)
        journal.append(options.state, [record])
