"""From any failure of a hook to its reply and its record. The gate and the switch guard block; nothing else does."""

import os
from contextlib import suppress

from guard.base.errors import EvidenceError, GuardError, describe, describe_for_record
from guard.client.payloads import GATE_FAILED, Payload, Reply
from guard.hooks.boundary import Outcome, working_folder
from guard.hooks.events import ALL_EVENTS, GATE, HookEvent
from guard.hooks.options import Options
from guard.policy.validation import pipeline_name
from guard.records.journal import Journal
from guard.records.types import Error


def failure_reply(event: HookEvent, error: BaseException, *, enforcing: bool) -> Reply:
    name = GATE_FAILED if event is GATE else f"the {event.component.replace('_', ' ')} failed"
    message = f"{name}: {describe(error)}"
    if not enforcing:
        return Reply(stderr=Reply.refuse(message).stderr)
    return Reply.halt(message) if event is GATE else Reply.refuse(message) if event.blocks else Reply.tell_user(message)


def failed_outside_a_run(
    words: list[str], variables: dict[str, str], folder: str, payload: bytes, error: BaseException
) -> Reply:
    """Finds out what it can of the event and the policy, either of which may be what failed."""
    event, options = GATE, Options([], variables, folder)  # it may be the gate, so it must fail like it
    with suppress(GuardError):
        event = ALL_EVENTS.get(Payload.parse(payload).event, ALL_EVENTS["SessionStart"])
    with suppress(GuardError):
        options = Options(words, variables, folder)
    flags = options.flags
    default = os.path.basename(os.path.dirname(flags.file) if flags.file else flags.folder)
    mode, pipeline = (flags.mode or "").lower(), flags.pipeline or options.last("label") or default
    with suppress(Exception):
        mode, pipeline = options.policy().mode, options.policy().pipeline
    with suppress(OSError):
        record = Error(component=event.component, reason=describe_for_record(error))
        Journal(options.state, pipeline_name(pipeline), "").write(record)
    return failure_reply(event, error, enforcing=mode != "observe")


def stub_failed(words: list[str], payload: bytes, error: Exception) -> Outcome:
    cause = EvidenceError(f"no answer from the guard process: {getattr(error, 'strerror', None) or error}")
    reply = failed_outside_a_run(words, dict(os.environ), working_folder(), payload, cause)
    return reply.encoded()
