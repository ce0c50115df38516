"""From a payload to its handler, once for all the scopes that send it, and from any failure to a reply."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from guard.base.errors import describe_for_record
from guard.client.payloads import Payload, Reply
from guard.hooks import turns
from guard.hooks.events import ALL_EVENTS, GATE
from guard.hooks.failure import failure_reply
from guard.hooks.gate import gate_call
from guard.hooks.hook import Hook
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
_REMEMBERED = 256


@dataclass
class _Report:
    """One event. A hook that sends the same payload again reports another."""

    hooks: set[tuple[str, ...]]
    reply: Reply | None = None
    was_cancelled: bool = False


def payload_of(message: Message) -> Payload:
    """Call before waiting for the guard's lock, so that the stub is told to wait too."""
    payload = Payload.parse(message.payload)
    message.allow(ALL_EVENTS.get(payload.event, GATE).deadline)
    return payload


class Dispatch:
    """For one client."""

    def __init__(self) -> None:
        self._reports: dict[bytes, _Report] = {}

    def answer(self, hook: Hook) -> Reply:
        """Call with the guard's lock held."""
        event = ALL_EVENTS[hook.payload.event]
        if event is GATE:
            hook.message.allow(hook.run.policy.gate_deadline + event.deadline)
        hook.client.gate_runs = True
        key, words = hashlib.sha256(hook.message.payload).digest(), tuple(hook.message.words)
        if (report := self._reports.pop(key, None)) and words not in report.hooks:
            self._reports[key] = report
            report.hooks.add(words)
            while not (report.reply or report.was_cancelled):
                hook.wait(0.05)
            if report.reply:
                return report.reply if event.blocks else Reply()
        report = self._reports[key] = _Report({words})
        if len(self._reports) > _REMEMBERED:
            del self._reports[next(iter(self._reports))]
        try:
            report.reply = _handle(hook)
            return report.reply
        finally:
            report.was_cancelled = report.reply is None
            hook.hooked.lock.notify_all()


def _handle(hook: Hook) -> Reply:
    try:
        return _HANDLERS.get(hook.payload.event, lambda _: Reply())(hook)
    except CancelledError:
        raise
    except Exception as error:
        event, reason = ALL_EVENTS[hook.payload.event], describe_for_record(error)
        with suppress(Exception):  # the records may be the very thing that fails
            if event.component in ("gate", "seal"):  # without their word, the run has no proof
                hook.run.fail(event.component, f"the {event.component} failed: {reason}")
            else:
                hook.run.log.write(Error(component=event.component, reason=reason))
        return failure_reply(event, error, enforcing=hook.run.policy.enforcing)
