"""PreToolUse: let a call through only once the witness has shown who produced it."""

from guard.client.payloads import Reply, ToolUse
from guard.client.tools import AGENT_TOOLS, READ_ONLY, argument, runs_out_of_reach
from guard.core.calls import OUT_OF_REACH
from guard.core.conversation import Call
from guard.core.protected import objection_to_target
from guard.hooks.call_search import RelaySearch, TranscriptSearch
from guard.hooks.hook import Hook
from guard.records.types import Denial


def gate_call(hook: Hook) -> Reply:
    """A subagent's call may wait into the next prompt, so `hook.run` can be another after each wait."""
    use = hook.payload.tool_use()
    if use.tool in READ_ONLY:
        return Reply()
    hook.enter_run()
    search = RelaySearch(hook) if hook.client.on_wire else TranscriptSearch(hook)
    while True:
        hook.transcripts.scan()
        if not hook.run.policy.enforcing:
            return _observe(hook, use, search.witnessed())
        if hook.run.fault:
            return _halt(hook)
        if objection := _objection(hook, use):
            return _refuse(hook, objection)
        if call := search.find():
            return _judge(hook, use, call)
        if objection := search.wait():
            return _refuse(hook, objection)


def _observe(hook: Hook, use: ToolUse, call: Call | None) -> Reply:
    """Nothing waits. The relay has let the call through already."""
    if call:
        hook.client.calls.let_through(call, use)
    elif not (hook.client.on_wire or hook.is_from_helper):
        hook.client.calls.let_through_unjudged(use, hook.payload.agent_id)
    return Reply()


def _objection(hook: Hook, use: ToolUse) -> str | None:
    """What can be refused without knowing the model."""
    if not hook.client.on_wire and hook.is_from_helper:
        return f"no transcript will show which model made this call, so it may only read, not use {use.tool}"
    if runs_out_of_reach(use.tool, use.arguments):
        return f"{OUT_OF_REACH}. Call {use.tool} again without `isolation`"
    if use.tool in AGENT_TOOLS and (model := argument(use.arguments, "model")):
        agent = argument(use.arguments, "subagent_type")
        for refuse in (policy.refusal_of_request for policy in hook.run.policies):
            if refusal := refuse(hook.client.setup.resolve(model), agent) and refuse(model, agent):
                return f"{refusal}. Call {use.tool} again without `model`"
    return objection_to_target(hook.run, use.tool, use.arguments)


def _judge(hook: Hook, use: ToolUse, call: Call) -> Reply:
    if call.conversation.agent_id and not call.conversation.is_helper:
        call.maker = call.maker._replace(agent=hook.payload.subagent_type or call.maker.agent)
    if hook.run.refusal(call.maker) and not call.conversation.is_helper:
        hook.run.add_maker(call.maker)
        hook.transcripts.halts.mark(call.position.line)
        return _halt(hook)
    if refusal := hook.run.refusal_of_call(use.tool, call.maker):
        call.is_spent = True
        return _refuse(hook, f"{refusal}. Report what you found instead")
    hook.client.calls.let_through(call, use)
    return Reply()


def _refuse(hook: Hook, reason: str) -> Reply:
    hook.run.log.write(Denial(hook=hook.payload.event, reason=reason, tool=hook.payload.tool_use().tool))
    return Reply.refuse(f"refused: {reason}")


def _halt(hook: Hook) -> Reply:
    reason = hook.run.fault and hook.run.fault.reason
    _refuse(hook, str(reason))
    hook.hooked.seal_run()
    return Reply.halt(f"halted: {reason}{hook.run.remedy}")
