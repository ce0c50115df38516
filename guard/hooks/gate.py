"""PreToolUse: let a call through only once the witness has shown who produced it."""

import os
import time

from guard.base.clock import timestamp
from guard.base.files import size_of
from guard.client.history import unanswered_call
from guard.client.payloads import GATE_FAILED, Reply
from guard.client.tools import AGENT_TOOLS, READ_ONLY, argument, comparable, runs_out_of_reach, target_of
from guard.config.sources import DEFAULT_FILE
from guard.core.calls import OUT_OF_REACH
from guard.core.conversation import OpenCall
from guard.hooks.hook import Hook
from guard.judge.events import Position
from guard.policy.rules import Maker
from guard.records.halt_marks import Origin
from guard.records.sidecar import is_sidecar
from guard.records.types import Denial

# A transcript begins with its prompt, written before the request. One that is absent this long will never come.
_TRANSCRIPT_GRACE = 15.0
# Longer than the client's 100 ms between writes, so a result that was due has arrived by then.
_SETTLE = 0.5
_LOOK_BACK_AFTER = 1.0
_RESCAN = 0.25
_BY_THE_CLIENT = ("toolu_plugin_", "repl_")  # the IDs of calls that a plugin's or the REPL's code makes


def gate_call(hook: Hook) -> Reply:
    return Reply() if hook.payload.tool_use().tool in READ_ONLY else Gate(hook).decide()


class Gate:
    def __init__(self, hook: Hook) -> None:
        hook.enter_run()
        self.hook = hook
        self.run = hook.run
        self.client = hook.client
        self.payload = hook.payload
        self.use = hook.payload.tool_use()
        self.conversation = hook.client.conversation(hook.payload.session, hook.payload.agent_id)
        self.began = time.monotonic()
        self.looked_back = False
        self.doubted: dict[OpenCall, float] = {}

    @property
    def transcript(self) -> str | None:
        return self.hook.transcripts.paths.get(self.conversation)

    def decide(self) -> Reply:
        while not (reply := self._step()):
            self._wait_for_growth()
        return reply

    def _step(self) -> Reply | None:
        self.hook.transcripts.scan()
        if not self.run.policy.enforcing:
            return self._observe()
        if self.run.fault:
            return self._halt()
        if objection := self._objection():
            return self._refuse(objection)
        if call := self._witnessed_call() or self._call_from_no_response():
            return self._judge(call)
        return self._give_up()

    def _observe(self) -> Reply:
        """Nothing waits. The relay has let the call through already."""
        if call := self._witnessed_call():
            self.client.calls.let_through(call, self.use)
        elif not (self.client.on_wire or self.hook.is_from_helper):
            self.client.calls.let_through_unjudged(self.use, self.payload.agent_id)
        return Reply()

    def _objection(self) -> str | None:
        """What can be refused without knowing the model."""
        use, setup = self.use, self.client.setup
        if not self.client.on_wire and self.hook.is_from_helper:
            return f"no transcript will show which model made this call, so it may only read, not use {use.tool}"
        if (path := target_of(use.tool, use.arguments)) and self._is_protected(path):
            return "that file belongs to the guard. Sidecars, the policy and the state folder are not to be written"
        if runs_out_of_reach(use.tool, use.arguments):
            return f"{OUT_OF_REACH}. Call {use.tool} again without `isolation`"
        if use.tool in AGENT_TOOLS and (model := argument(use.arguments, "model")):
            agent = argument(use.arguments, "subagent_type")
            for refuse in (policy.refusal_of_request for policy in self.run.policies):
                if refusal := refuse(setup.resolve(model), agent) and refuse(model, agent):
                    return f"{refusal}. Call {use.tool} again without `model`"
        return None

    def _is_protected(self, path: str) -> bool:
        real = (self.run.files.target(path) or "").lower()
        policies = [f"{self.run.folder}/{DEFAULT_FILE}", *filter(None, (each.file for each in self.run.policies))]
        is_policy = real in (os.path.realpath(policy).lower() for policy in policies)
        in_state = real.startswith(os.path.realpath(self.run.state.path).lower() + "/")
        return is_policy or in_state or is_sidecar(path) or is_sidecar(real) or "/.model-floor/runs/" in real

    def _witnessed_call(self) -> OpenCall | None:
        """By its ID and its input. Not by its tool, which the model may have called by another name."""
        unspent = [call for call in self.client.calls.with_id(self.use.id) if not call.is_spent]
        calls = [call for call in unspent if call.conversation is self.conversation]
        if self.client.on_wire:  # which does not name every agent as hooks do
            calls = calls or unspent
        arguments, now = comparable(self.use.arguments), time.monotonic()
        if same := [call for call in calls if comparable(call.arguments) == arguments]:
            return same[0]
        # The client may have tidied the input. Or, in a transcript, this is an older call that never reached a hook.
        alike = (
            call for call in calls if call.tool == self.use.tool or _share_a_key(call.arguments, self.use.arguments)
        )
        settle = 0 if self.client.on_wire else _SETTLE
        return next((call for call in alike if now - self.doubted.setdefault(call, now) >= settle), None)

    def _call_from_no_response(self) -> OpenCall | None:
        """Of this run, that is. A deferred call runs right after a resume, before any prompt or response."""
        session = self.hook.transcripts.sessions[self.payload.session]
        if self.client.on_wire and self.use.id.startswith(_BY_THE_CLIENT):
            maker = self.conversation.maker or Maker("unknown")
            return self._open_call(maker, Position()) if self.conversation.maker else None
        resumed = not self.run.responses and not session.was_prompted
        waited = time.monotonic() - self.began >= min(_LOOK_BACK_AFTER, self.run.policy.gate_deadline / 2)
        is_known = self.client.calls.with_id(self.use.id)
        if self.looked_back or is_known or not self.transcript or not (resumed or (waited and not self.client.on_wire)):
            return None
        self.looked_back = True
        if not (found := unanswered_call(self.transcript, self.use.id)):
            return None
        makers = [Maker(each.model, self.payload.subagent_type, each.effort) for each in found[1]]
        call = self._open_call(max(makers, key=lambda maker: bool(self.run.refusal(maker))), found[0].position)
        call.given = found[0].arguments
        return call if resumed or comparable(call.arguments) == comparable(self.use.arguments) else None

    def _open_call(self, maker: Maker, position: Position) -> OpenCall:
        call = OpenCall(
            self.use.id, self.use.tool, self.use.arguments, maker, self.conversation, position, is_spent=True
        )
        self.client.calls.add(call)
        return call

    def _judge(self, call: OpenCall) -> Reply:
        if call.conversation.agent_id and not call.conversation.is_helper:
            call.maker = call.maker._replace(agent=self.payload.subagent_type or call.maker.agent)
        if self.run.refusal(call.maker) and not call.conversation.is_helper:
            self.run.add_maker(call.maker)
            self.hook.transcripts.halts.mark(call.position.line)
            return self._halt()
        if refusal := self.run.refusal_of_call(self.use.tool, call.maker):
            call.is_spent = True
            return self._refuse(f"{refusal}. Report what you found instead")
        self.client.calls.let_through(call, self.use)
        return Reply()

    def _give_up(self) -> Reply | None:
        waited, deadline = time.monotonic() - self.began, self.run.policy.gate_deadline
        if self.client.on_wire:  # the relay reports a call before the client sees it
            if self.use.id.startswith(_BY_THE_CLIENT):
                return self._refuse("no response is known to have led to this call")
            self.run.fail("gate", f"{GATE_FAILED}: the call's response did not pass through the relay")
        elif not self.transcript and waited >= min(_TRANSCRIPT_GRACE, deadline):
            if self.payload.agent_id and waited < deadline:
                return self._refuse("this agent has no transcript, so it may only read")
            self.run.fail("gate", f"{GATE_FAILED}: there is no transcript")
        elif waited >= deadline:
            # What a retry must drop: the response that is still due, or for a subagent the one that started it.
            due = Origin(self.client.main_responses + 1, self.payload.session, None, None, timestamp())
            self.hook.transcripts.halts.lost_response = self.conversation.origin if self.payload.agent_id else due
            self.run.fail(
                "gate", f"{GATE_FAILED}: the call's response did not reach the transcript before gate_deadline"
            )
        return self._halt() if self.run.fault else None

    def _refuse(self, reason: str) -> Reply:
        self.run.log.write(Denial(hook=self.payload.event, reason=reason, tool=self.use.tool))
        return Reply.refuse(f"refused: {reason}")

    def _halt(self) -> Reply:
        reason = self.run.fault and self.run.fault.reason
        self._refuse(str(reason))
        self.hook.guarded.seal_run()
        return Reply.halt(f"halted: {reason}{self.run.remedy}")

    def _wait_for_growth(self) -> None:
        """Cheaply: a long response keeps a gate waiting for minutes."""
        path, progress = self.transcript, self.hook.transcripts.progress.get(self.conversation)
        size = progress.tail.size_read if progress else -1
        until = time.monotonic() + min(_RESCAN if path else 0.01, self.run.policy.gate_deadline / 4)
        while True:
            self.hook.wait(0.002 if time.monotonic() - self.began < 10 else 0.02)
            if time.monotonic() >= until or (path and size_of(path) != size):
                return


def _share_a_key(one: object, other: object) -> bool:
    return isinstance(one, dict) and isinstance(other, dict) and not one.keys().isdisjoint(other)
