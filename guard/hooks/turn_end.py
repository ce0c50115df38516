"""Stop and its kin. A turn's last response has no call to gate and may not be on disk yet, so it is waited for."""

from __future__ import annotations

import os
import time

from guard.client.payloads import Reply
from guard.client.transcript import WRITE_LAG
from guard.evidence.observer import answer_key
from guard.evidence.scan import answer_deadline, is_helper, judge_forked_answer, require_answers, scan
from guard.hooks.lifecycle import ensure_started, seal_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.client.payloads import Payload
    from guard.evidence.ledger import Ledger, Thread
    from guard.hooks.context import Hook

_SETTLED = 2.0
_POLL = 0.01


def on_stop(hook: Hook) -> Reply:
    payload = hook.payload
    answer = payload.text("last_assistant_message") if payload.event != "StopFailure" else None
    # A parent must not act on an unjudged answer. The main conversation's can wait for the seal:
    # 2.1.251 writes a response whose stream broke off only after this hook.
    needed_now = payload.agent_id and hook.policy.enforcing
    patience = _SETTLED + (answer_deadline(hook.policy) if needed_now else 0)
    began = time.monotonic()
    while True:
        waited = time.monotonic() - began
        with hook.ledger() as ledger:
            if is_helper(ledger, payload):
                return Reply()
            ensure_started(ledger, hook)
            scan(ledger, hook.policy)
            if ledger.fault or _has_ended(_speakers(ledger, payload), answer, waited):
                return _end_turn(ledger, hook)
            if waited > patience:
                ledger.awaited.add((payload.session, payload.agent_id))
                if needed_now:
                    require_answers(ledger)
                return _end_turn(ledger, hook)
        time.sleep(_POLL)


def _speakers(ledger: Ledger, payload: Payload) -> list[Thread]:
    """Where the answer may stand."""
    threads = [thread for thread in ledger.threads.values() if thread.session == payload.session]
    own = [thread for thread in threads if thread.agent_id == payload.agent_id]
    return own if payload.agent_id else own + ledger.forks


def _has_ended(threads: list[Thread], answer: str | None, waited: float) -> bool:
    """A transcript ends in an answer, and in this very text. Either will do, once nothing more can be due."""
    if not answer:
        return waited > WRITE_LAG
    signs = [(thread.answered, thread.last_text in (answer_key(answer), thread.HANDED_BACK)) for thread in threads]
    return any(map(any if waited > _SETTLED else all, signs))


def _end_turn(ledger: Ledger, hook: Hook) -> Reply:
    payload = hook.payload
    if not payload.agent_id:
        judge_forked_answer(ledger, hook.policy)
        ledger.turn_ended = payload.event != "StopFailure"
        still_to_come = payload.fields.get("background_tasks") and not all(map(os.path.exists, ledger.literals))
        if ledger.fault or not (ledger.awaited or still_to_come):
            seal_installed(ledger, hook, None if ledger.turn_ended else "the client failed")
    if ledger.fault and hook.policy.enforcing and not ledger.wrapped:
        return Reply.tell_user(f"{ledger.fault['verdict']}: {ledger.fault['reason']}")
    return Reply()
