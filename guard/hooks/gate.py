"""PreToolUse: let a call through only once the witness has shown who produced it."""

from guard.client.payloads import Reply
from guard.client.tools import AGENT_TOOLS, READ_ONLY, argument, runs_out_of_reach
from guard.core.calls import OUT_OF_REACH
from guard.core.conversation import Call
from guard.core.protected import objection_to_target
from guard.hooks.call_search import RelaySearch, TranscriptSearch
from guard.hooks.hook import Hook
from guard.records.types import Denial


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
        self.search = RelaySearch(hook) if hook.client.on_wire else TranscriptSearch(hook)

    def decide(self) -> Reply:
        while True:
            self.hook.transcripts.scan()
            if not self.run.policy.enforcing:
                return self._observe()
            if self.run.fault:
                return self._halt()
            if objection := self._objection():
                return self._refuse(objection)
            if call := self.search.find():
                return self._judge(call)
            if objection := self.search.wait():
                return self._refuse(objection)

    def _observe(self) -> Reply:
        """Nothing waits. The relay has let the call through already."""
        if call := self.search.witnessed():
            self.client.calls.let_through(call, self.use)
        elif not (self.client.on_wire or self.hook.is_from_helper):
            self.client.calls.let_through_unjudged(self.use, self.payload.agent_id)
        return Reply()

    def _objection(self) -> str | None:
        """What can be refused without knowing the model."""
        use, setup = self.use, self.client.setup
        if not self.client.on_wire and self.hook.is_from_helper:
            return f"no transcript will show which model made this call, so it may only read, not use {use.tool}"
        if objection := objection_to_target(self.run, use.tool, use.arguments):
            return objection
        if runs_out_of_reach(use.tool, use.arguments):
            return f"{OUT_OF_REACH}. Call {use.tool} again without `isolation`"
        if use.tool in AGENT_TOOLS and (model := argument(use.arguments, "model")):
            agent = argument(use.arguments, "subagent_type")
            for refuse in (policy.refusal_of_request for policy in self.run.policies):
                if refusal := refuse(setup.resolve(model), agent) and refuse(model, agent):
                    return f"{refusal}. Call {use.tool} again without `model`"
        return None

    def _judge(self, call: Call) -> Reply:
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

    def _refuse(self, reason: str) -> Reply:
        self.run.log.write(Denial(hook=self.payload.event, reason=reason, tool=self.use.tool))
        return Reply.refuse(f"refused: {reason}")

    def _halt(self) -> Reply:
        reason = self.run.fault and self.run.fault.reason
        self._refuse(str(reason))
        self.hook.hooked.seal_run()
        return Reply.halt(f"halted: {reason}{self.run.remedy}")
