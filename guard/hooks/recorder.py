"""PostModelSwitch: log every switch, and tell the agent of one that it did not ask for."""

from __future__ import annotations

from guard.base.codec import digest_value
from guard.client.payloads import Reply, Switch
from guard.evidence.switches import Switches
from guard.hooks.switch_guard import enter_next_run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.hooks.context import Hook


def record_switch(hook: Hook) -> Reply:
    payload, policy = hook.payload, hook.policy
    switch, event = Switch.announced(payload), digest_value(payload.fields)
    with hook.ledger() as ledger:
        enter_next_run(ledger, hook, switch)
        repeated, ledger.last_announcement = ledger.last_announcement == event, event
        if not repeated:
            Switches(ledger, policy).announced(switch, payload.agent_type)
    if repeated or switch.source != "auto" or not policy.enforcing:
        return Reply()
    if switch.before and policy.same_model(switch.before, switch.after):
        return Reply()
    news = f"this session fell back to {policy.recorded(switch.after)}."
    if refusal := policy.refusal(switch.after, payload.agent_type):
        return Reply.tell_agent(f"{news} {refusal}, so its work will not be accepted. Change nothing, and stop.")
    return Reply.tell_agent(f"{news} It meets the floor, and the switch is on record. Carry on.")
