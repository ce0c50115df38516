"""The hooks that mark sessions, prompts and compactions."""

from __future__ import annotations

import os
import time

from guard.client.payloads import Reply
from guard.client.transcript import WRITE_LAG
from guard.client.variables import DISARMING_VARIABLES, disarming_variables
from guard.evidence import artifacts
from guard.evidence.scan import follow, scan
from guard.hooks.lifecycle import end_installed_run, ensure_started, seal_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.ledger import Ledger
    from guard.hooks.context import Hook

# Recorders run in the background. One that came after the ledger was gone would count its switch a second time.
_RECORDER_LAG = 1.0


def on_session_start(hook: Hook) -> Reply:
    with hook.ledger() as ledger:
        follow(ledger, hook.payload)
        if hook.host and not ledger.prompt_id and hook.policy.artifacts:
            # As globs, since the job that `run` guards need not make them.
            ledger.globs += hook.policy.artifacts
            artifacts.remember_start(ledger)
    return Reply()


def on_prompt(hook: Hook) -> Reply:
    payload = hook.payload
    with hook.ledger() as ledger:
        if not payload.is_notification and (not payload.prompt_id or payload.prompt_id != ledger.prompt_id):
            _begin_prompt(ledger, hook)
        ensure_started(ledger, hook)
        scan(ledger, hook.policy)
        ledger.turn_ended = False
        for thread in ledger.threads.values():
            thread.answered = False
        disarming = disarming_variables(os.environ)
        for name in disarming:
            ledger.fail("hook", f"{name} {DISARMING_VARIABLES[name]}. Unset it")
        if ledger.fault and hook.policy.enforcing and (ledger.wrapped or disarming):
            if not payload.is_notification and ledger.is_news(f"prompt {payload.prompt_id}", hook.identity):
                ledger.record("denial", hook=payload.event, reason=ledger.fault["reason"])
            seal_installed(ledger, hook)
            return Reply.refuse(f"halted: {ledger.fault['reason']}", status=0)
        ledger.sessions[payload.session]["prompted"] = True
    return Reply()


def _begin_prompt(ledger: Ledger, hook: Hook) -> None:
    end_installed_run(ledger, hook)
    ledger.note("prompt", after=ledger.main_responses)
    ledger.prompt_id, ledger.responses_before_prompt = hook.payload.prompt_id, ledger.main_responses
    ledger.spawns.pop(None, None)
    ledger.has_own_writers |= hook.payload.is_command


def on_compaction(hook: Hook) -> Reply:
    """A summary would carry a weak response's work past the point to which the conversation can be rewound."""
    if not hook.policy.enforcing:
        return Reply()
    from guard.client.history import branch
    from guard.evidence.halts import pending_rewind

    time.sleep(WRITE_LAG)
    with hook.ledger() as ledger:
        follow(ledger, hook.payload)
        path = scan(ledger, hook.policy).get((hook.payload.session, None))
        if (ledger.wrapped and ledger.fault) or (path and pending_rewind(ledger.state, hook.policy, branch(path))):
            return Reply.refuse("a halted conversation is not compacted. Rewind it, or start a new one", status=0)
    return Reply()


def on_session_end(hook: Hook) -> Reply:
    if hook.wrapper:
        return Reply()
    from guard.evidence.start import discard

    with hook.ledger() as ledger:
        just_switched = ledger.switches["allowed"] or ledger.switches["announced"]
    if just_switched:
        time.sleep(_RECORDER_LAG)
    with hook.ledger() as ledger:
        if ledger.started_at:
            scan(ledger, hook.policy)
            # The user's Stop hooks run beside ours. In a session with a person, a later change may be that person's.
            unattended = os.environ.get("CLAUDE_CODE_ENTRYPOINT") == "sdk-cli"
            ledger.changed_since_seal |= unattended and artifacts.contents(ledger) != ledger.sealed_contents
            seal_installed(ledger, hook, None if ledger.turn_ended else "the session ended before the turn did")
        ledger.flush()
        discard(ledger)  # under the lock, as hooks of other scopes are called for this event too
    return Reply()
