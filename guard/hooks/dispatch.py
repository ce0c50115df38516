"""From a payload to its handler, once for all the scopes that send it, and from any failure to a reply."""

from collections.abc import Callable
from contextlib import suppress

from guard.base.codec import digest_bytes
from guard.base.errors import describe_for_record
from guard.client.payloads import Payload, Reply
from guard.hooks import turns
from guard.hooks.events import ALL_EVENTS, GATE, HookEvent
from guard.hooks.failure import failure_reply
from guard.hooks.gate import gate_call
from guard.hooks.hook import Hook, Report
from guard.hooks.server import CancelledError, Message
from guard.hooks.switching import guard_switch, record_switch
from guard.records.types import Error

_HANDLERS: dict[str, Callable[[Hook], Reply]] = {
    "PreToolUse": gate_call,
    "PreModelSwitch": guard_switch,
    "PostModelSwitch": record_switch,
    "PostToolUse": turns.on_call_done,
    "SessionStart": turns.on_session_start,
    "UserPromptSubmit": turns.on_prompt,
    "SubagentStart": turns.on_subagent_start,
    "PreCompact": turns.on_compaction,
    **dict.fromkeys(("Stop", "SubagentStop", "StopFailure"), turns.on_stop),
}


def payload_of(message: Message) -> Payload:
    """Call before waiting for the guard's lock, so that the stub is told to wait too."""
    payload = Payload.parse(message.payload)
    message.allow(ALL_EVENTS.get(payload.event, GATE).deadline)
    return payload


def answer(hook: Hook) -> Reply:
    """Call with the guard's lock held."""
    event, reports = ALL_EVENTS[hook.payload.event], hook.hooked.reports
    if event is GATE:
        hook.message.allow(hook.run.policy.gate_deadline + event.deadline)
    hook.client.gate_runs = True
    digest, sender = digest_bytes(hook.message.payload), hook.message.words
    report = next((each for each in reversed(reports) if each.digest == digest), None)
    if report and sender not in report.senders:
        report.senders.append(sender)
        while not report.is_over:
            hook.wait(0.05)
        if report.reply:
            return report.reply if event.blocks else Reply()
    reports.append(report := Report(digest, [sender]))
    try:
        report.reply = _handle(hook, event)
        return report.reply
    finally:
        report.is_over = True
        hook.hooked.lock.notify_all()


def _handle(hook: Hook, event: HookEvent) -> Reply:
    try:
        return _HANDLERS.get(hook.payload.event, lambda _: Reply())(hook)
    except CancelledError:
        raise
    except Exception as error:
        reason = describe_for_record(error)
        with suppress(Exception):  # the records may be the very thing that fails
            if event.component in ("gate", "seal"):  # without their word, the run has no proof
                hook.run.fail(event.component, f"the {event.component} failed: {reason}")
            else:
                hook.run.log.write(Error(component=event.component, reason=reason))
        return failure_reply(event, error, enforcing=hook.run.policy.enforcing)
