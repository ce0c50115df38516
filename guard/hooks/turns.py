"""The hooks that mark where sessions, prompts, calls and turns begin and end."""

import os
import time

from guard.client.history import branch
from guard.client.payloads import Reply
from guard.client.transcript import WRITE_LAG
from guard.client.variables import DISARMING_VARIABLES, disarming_variables
from guard.core.transcripts import last_line_of
from guard.hooks.hook import Hook
from guard.records.types import Denial

_SETTLED = 2.0
_POLL = 0.01


def on_session_start(hook: Hook) -> Reply:
    hook.follow()
    return Reply()


def on_prompt(hook: Hook) -> Reply:
    payload, client, halts = hook.payload, hook.client, hook.transcripts.halts
    is_new = not payload.is_notification and (not payload.prompt_id or payload.prompt_id != halts.prompt_id)
    if is_new:
        hook.hooked.end_run()
    hook.enter_run()
    hook.transcripts.scan()
    if is_new:
        halts.prompt_id = payload.prompt_id
        client.begin_prompt(payload.prompt)
    client.turn_ended, client.switches.in_plan_mode = False, payload.in_plan_mode
    hook.transcripts.begin_turn()
    if not client.on_wire:
        for name in disarming_variables(hook.message.variables):
            hook.run.fail("hook", f"{name} {DISARMING_VARIABLES[name]}. Unset it")
    if (fault := hook.run.fault) and hook.run.is_halted and (is_new or not hook.hooked.is_installed):
        if is_new:
            hook.run.log.write(Denial(hook=payload.event, reason=fault.reason))
        hook.hooked.seal_run()
        return Reply.refuse(f"halted: {fault.reason}", status=0)
    hook.transcripts.sessions[payload.session].was_prompted = True
    return Reply()


def on_subagent_start(hook: Hook) -> Reply:
    hook.client.started_agents[hook.payload.agent_id or ""] = hook.payload.agent_type
    return Reply()


def on_call_done(hook: Hook) -> Reply:
    """See what a file tool left, and end a parent whose subagent was halted, which ends only itself."""
    use = hook.payload.tool_use()
    hook.enter_run()
    if target := hook.run.files.target(use.tool, use.arguments):
        hook.run.files.tool_returned(target)
    if hook.run.fault and hook.run.is_halted:
        hook.hooked.seal_run()
        return Reply.end_turn(f"halted: {hook.run.fault.reason}")
    return Reply()


def on_compaction(hook: Hook) -> Reply:
    """A summary would carry a weak response's work past the point to which the conversation can be rewound."""
    if not hook.run.policy.enforcing:
        return Reply()
    hook.wait(WRITE_LAG)
    hook.follow()
    hook.transcripts.scan()
    path = hook.transcripts.paths.get(hook.client.conversation(hook.payload.session))
    if (hook.run.fault and not hook.hooked.is_installed) or (path and hook.transcripts.halts.pending(branch(path))):
        return Reply.refuse("a halted conversation is not compacted. Rewind it, or start a new one", status=0)
    return Reply()


def on_stop(hook: Hook) -> Reply:
    """A turn's last response has no call to gate and may not be on disk yet, so it is waited for."""
    payload, transcripts = hook.payload, hook.transcripts
    if hook.client.on_wire:
        return Reply()
    hook.enter_run()
    if hook.is_from_helper:
        return Reply()
    # A parent must not act on an unjudged answer. The main conversation's can wait for the seal:
    # 2.1.251 writes a response whose stream broke off only after this hook.
    is_needed_now = bool(payload.agent_id) and hook.run.policy.enforcing
    if not _await_answer(hook, _SETTLED + (transcripts.answer_deadline if is_needed_now else 0)):
        transcripts.expect_answer(hook.client.conversation(payload.session, payload.agent_id))
        if is_needed_now:
            transcripts.require_answers()
    if not payload.agent_id:
        _end_turn(hook)
    return Reply.tell_user(str(hook.run.fault)) if hook.run.is_halted and hook.hooked.is_installed else Reply()


def _await_answer(hook: Hook, patience: float) -> bool:
    began = time.monotonic()
    while True:
        waited = time.monotonic() - began
        hook.transcripts.scan()
        if hook.run.is_halted or _answer_is_on_disk(hook, waited):
            return True
        if waited > patience:
            return False
        hook.wait(_POLL)


def _answer_is_on_disk(hook: Hook, waited: float) -> bool:
    """A transcript ends in an answer, and in this very text. Either will do, once nothing more can be due."""
    payload, transcripts = hook.payload, hook.transcripts
    if not payload.answer or payload.event == "StopFailure":
        return waited > WRITE_LAG
    own = hook.client.conversation(payload.session, payload.agent_id)
    for progress in filter(None, map(transcripts.progress.get, [own] if own.agent_id else [own, *transcripts.forks])):
        has_text = progress.handed_back or progress.last_text == last_line_of(payload.answer)
        if (progress.answered and has_text) or (waited > _SETTLED and (progress.answered or has_text)):
            return True
    return False


def _end_turn(hook: Hook) -> None:
    client, literals = hook.client, hook.run.files.artifacts.literals
    hook.transcripts.judge_forked_answer()
    client.turn_ended = hook.payload.event != "StopFailure"
    is_still_to_come = hook.payload.has_background_tasks and not all(map(os.path.exists, literals))
    if hook.run.fault or not (hook.transcripts.awaits_an_answer or is_still_to_come):
        hook.hooked.seal_run(None if client.turn_ended else "the client failed")
