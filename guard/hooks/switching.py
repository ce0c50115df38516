"""The switch guard, which refuses a requested switch that is too weak or too dear, and the recorder."""

from guard.client.payloads import Reply, Switch
from guard.hooks.hook import Hook
from guard.policy.remedies import remedy
from guard.policy.rules import Maker
from guard.records.types import Denial, SwitchRequest


def guard_switch(hook: Hook) -> Reply:
    switch, agent = _enter(hook), hook.payload.subagent_type
    run, recorded = hook.run, hook.run.policy.recorded
    too_weak = next(filter(None, (policy.refusal(switch.after, agent) for policy in run.policies)), None)
    too_dear = next((policy for policy in run.policies if policy.refusal_of_cost(switch.usd)), None)
    refusal = (too_weak or (too_dear and too_dear.refusal_of_cost(switch.usd))) if run.policy.enforcing else None
    asks = bool(refusal and not too_weak and too_dear and too_dear.over_limit == "ask")
    before, after, source = switch.before and recorded(switch.before), recorded(switch.after), switch.source
    is_first_report = hook.client.switches.is_first_report(switch, hook.payload.prompt_id, bool(refusal and not asks))
    if refusal and not asks:
        if is_first_report:
            event, usd = hook.payload.event, switch.usd
            run.log.write(
                Denial(hook=event, reason=refusal, before=before, after=after, source=source, estimated_usd=usd)
            )
        return Reply.refuse(f"switch refused: {refusal}{remedy(run.policy, Maker(switch.after, agent))}")
    if is_first_report:
        request = SwitchRequest(before=before, after=after, source=source, decision="asked" if asks else "allowed")
        request.estimated_usd = switch.usd
        run.log.write(request)
    hook.client.switches.allowed(switch)
    return Reply.ask(refusal) if refusal else Reply()


def record_switch(hook: Hook) -> Reply:
    """It tells the agent of a switch that it did not ask for."""
    switch, agent = _enter(hook), hook.payload.subagent_type
    policy, switches = hook.run.policy, hook.client.switches
    switches.announced(switch, agent)
    if switch.source != "auto" or not policy.enforcing or not switches.changes_model(switch):
        return Reply()
    fact = f"this session fell back to {policy.recorded(switch.after)}."
    if refusal := hook.run.refusal(Maker(switch.after, agent)):
        return Reply.tell_agent(f"{fact} {refusal}, so its work will not be accepted. Change nothing, and stop.")
    return Reply.tell_agent(f"{fact} It meets the floor, and the switch is on record. Carry on.")


def _enter(hook: Hook) -> Switch:
    """With installed hooks, a switch that was asked for between two prompts belongs to the second."""
    switch = hook.payload.switch()
    if switch.source != "auto" and (hook.client.turn_ended or hook.run.is_halted):
        hook.hooked.end_run()
    return switch
