"""PreModelSwitch: refuse a requested switch below the floor or over the cost limit."""

from __future__ import annotations

from guard.client.payloads import Reply, Switch
from guard.evidence.switches import Switches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.ledger import Ledger
    from guard.hooks.context import Hook


def enter_next_run(ledger: Ledger, hook: Hook, switch: Switch) -> None:
    """With installed hooks, a switch that was asked for between two prompts belongs to the second."""
    if ledger.sealed and switch.source != "auto":
        from guard.hooks.lifecycle import end_installed_run

        end_installed_run(ledger, hook)


def guard_switch(hook: Hook) -> Reply:
    payload, policy = hook.payload, hook.policy
    switch = Switch.announced(payload)
    too_weak = policy.refusal(switch.after, payload.agent_type)
    too_dear = policy.refusal_of_cost(switch.usd)
    refusal = (too_weak or too_dear) if policy.enforcing else None
    asks = bool(refusal) and not too_weak and policy.over_limit == "ask"
    refused = bool(refusal) and not asks
    # One `/model haiku` calls this twice: for Haiku, and for the Sonnet that it would use in plan mode.
    request = repr((refused, payload.prompt_id, switch.before, payload.text("requested_model") or switch.after))
    with hook.ledger() as ledger:
        enter_next_run(ledger, hook, switch)
        switches = Switches(ledger, policy)
        if ledger.is_news(request, hook.identity + switch.after):
            fields = switches.fields(switch) | {"estimated_usd": switch.usd}
            if refused:
                ledger.record("denial", hook=payload.event, reason=refusal, **fields)
            else:
                ledger.record("switch_request", decision="asked" if asks else "allowed", **fields)
        if not refused and not (switch.before and policy.same_model(switch.before, switch.after)):
            switches.allowed(switch)
    if not refusal:
        return Reply()
    remedy = policy.remedy(switch.after, payload.agent_type) if too_weak else ""
    return Reply.ask(refusal) if asks else Reply.refuse(f"switch refused: {refusal}{remedy}")
