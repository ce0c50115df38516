"""Finding the response behind a call that the gate is asked about."""

import time

from guard.base.clock import timestamp
from guard.base.files import size_of
from guard.client.history import unanswered_call
from guard.client.payloads import GATE_FAILED
from guard.client.tools import comparable
from guard.core.conversation import Call
from guard.hooks.hook import Hook
from guard.judge.events import Position
from guard.policy.rules import Maker
from guard.records.halt_marks import Origin

# A transcript begins with its prompt, written before the request. One that is absent this long will never come.
_TRANSCRIPT_GRACE = 15.0
# Longer than the client's 100 ms between writes, so a result that was due has arrived by then.
_SETTLE = 0.5
_LOOK_BACK_AFTER = 1.0
_RESCAN = 0.25
_BY_THE_CLIENT = ("toolu_plugin_", "repl_")  # the IDs of calls that a plugin's or the REPL's code makes


class Search:
    """A call is matched by its ID and its input. Not by its tool, which the model may have called by another name."""

    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.use = hook.payload.tool_use()
        self.conversation = hook.client.conversation(hook.payload.session, hook.payload.agent_id)

    @property
    def transcript(self) -> str | None:
        return self.hook.transcripts.paths.get(self.conversation)

    @property
    def is_right_after_a_resume(self) -> bool:
        """Which is when a deferred call runs."""
        return not (self.hook.run.responses or self.hook.transcripts.sessions[self.conversation.session].was_prompted)

    def unspent(self) -> list[Call]:
        return [call for call in self.hook.client.calls.with_id(self.use.id) if not call.is_spent]

    def is_same(self, call: Call) -> bool:
        return comparable(call.arguments) == comparable(self.use.arguments)

    def is_alike(self, call: Call) -> bool:
        """The client may have tidied the input."""
        one, other = call.arguments, self.use.arguments
        share_a_key = isinstance(one, dict) and isinstance(other, dict) and not one.keys().isdisjoint(other)
        return call.tool == self.use.tool or share_a_key

    def from_earlier_run(self) -> Call | None:
        """Its maker is the weakest that served its response."""
        is_known = self.hook.client.calls.with_id(self.use.id)
        if is_known or not self.transcript or not (found := unanswered_call(self.transcript, self.use.id)):
            return None
        call, responses = found
        makers = [Maker(each.model, self.hook.payload.subagent_type, each.effort) for each in responses]
        return self.opened(
            max(makers, key=lambda maker: bool(self.hook.run.refusal(maker))), call.arguments, call.position
        )

    def opened(self, maker: Maker, arguments: object, position: Position) -> Call:
        call = Call(self.use.id, self.use.tool, arguments, maker, self.conversation, position, is_spent=True)
        self.hook.client.calls.add(call)
        return call


class RelaySearch(Search):
    """The relay reports a call before the client sees it, so there is nothing to wait for."""

    def witnessed(self) -> Call | None:
        # The wire does not name every agent as hooks do.
        calls = [call for call in self.unspent() if call.conversation is self.conversation] or self.unspent()
        return next(filter(self.is_same, calls), None) or next(filter(self.is_alike, calls), None)

    def find(self) -> Call | None:
        if self.use.id.startswith(_BY_THE_CLIENT) and self.conversation.maker:
            return self.opened(self.conversation.maker, self.use.arguments, Position())
        return self.witnessed() or (self.from_earlier_run() if self.is_right_after_a_resume else None)

    def wait(self) -> str | None:
        """Returns why the call is refused, or leaves the run with a fault."""
        if self.use.id.startswith(_BY_THE_CLIENT):
            return "no response is known to have led to this call"
        self.hook.run.fail("gate", f"{GATE_FAILED}: the call's response did not pass through the relay")
        return None


class TranscriptSearch(Search):
    """The client writes a response only once all of it has streamed, which may be minutes after its first call."""

    def __init__(self, hook: Hook) -> None:
        super().__init__(hook)
        self._began = time.monotonic()
        self._looked_back_in: str | None = None  # a run's ID. A new run knows none of the calls read before it
        self._doubted: dict[Call, float] = {}

    @property
    def _waited(self) -> float:
        return time.monotonic() - self._began

    def witnessed(self) -> Call | None:
        calls, now = [call for call in self.unspent() if call.conversation is self.conversation], self._waited
        # One that is only alike may be an older call that never reached a hook, and whose result is on its way.
        settled = (
            call for call in filter(self.is_alike, calls) if now - self._doubted.setdefault(call, now) >= _SETTLE
        )
        return next(filter(self.is_same, calls), None) or next(settled, None)

    def find(self) -> Call | None:
        if call := self.witnessed():
            return call
        run = self.hook.run
        is_overdue = self._waited >= min(_LOOK_BACK_AFTER, run.policy.gate_deadline / 2)
        if self._looked_back_in == run.id or not self.transcript or not (self.is_right_after_a_resume or is_overdue):
            return None
        self._looked_back_in, call = run.id, self.from_earlier_run()
        return call if call and (self.is_right_after_a_resume or self.is_same(call)) else None

    def wait(self) -> str | None:
        """Returns why the call is refused. Otherwise the transcript has grown, or the run has a fault."""
        hook, deadline = self.hook, self.hook.run.policy.gate_deadline
        if not self.transcript and self._waited >= min(_TRANSCRIPT_GRACE, deadline):
            if self.conversation.agent_id and self._waited < deadline:
                return "this agent has no transcript, so it may only read"
            hook.run.fail("gate", f"{GATE_FAILED}: there is no transcript")
        elif self._waited >= deadline:
            # What a retry must drop: the response that is still due, or for a subagent the one that started it.
            due = Origin(hook.client.main_responses + 1, self.conversation.session, None, None, timestamp())
            hook.transcripts.halts.lost_response = self.conversation.origin if self.conversation.agent_id else due
            hook.run.fail(
                "gate", f"{GATE_FAILED}: the call's response did not reach the transcript before gate_deadline"
            )
        else:
            self._wait_for_growth(min(_RESCAN if self.transcript else 0.01, deadline / 4))
        return None

    def _wait_for_growth(self, seconds: float) -> None:
        path, progress = self.transcript, self.hook.transcripts.progress.get(self.conversation)
        size, until = progress.tail.size_read if progress else -1, self._waited + seconds
        while True:
            self.hook.wait(0.002 if self._waited < 10 else 0.02)
            if self._waited >= until or (path and size_of(path) != size):
                return
