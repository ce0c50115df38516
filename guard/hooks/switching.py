"""The switch guard, which refuses a requested switch that is too weak or too dear, and the recorder."""

from typing import Any

from guard.client.payloads import Reply, Switch
from guard.core.run import Run
from guard.hooks.hook import Hook
from guard.policy.remedies import remedy
from guard.policy.rules import Maker
from guard.records.types import Denial, SwitchRequest


def guard_switch(hook: Hook) -> Reply:
    switch, run, switches = _enter(hook), hook.run, hook.client.switches
    maker, recorded = Maker(switch.after, hook.payload.subagent_type), run.policy.recorded
    objection, may_ask = _objection(run, maker, switch.usd) if run.policy.enforcing else (None, False)
    is_refused = bool(objection) and not may_ask
    if switches.is_first_report(switch, hook.payload.prompt_id, is_refused):
        facts: dict[str, Any] = {"before": switch.before and recorded(switch.before), "after": recorded(switch.after)}
        facts |= {"source": switch.source, "estimated_usd": switch.usd}
        if is_refused:
            run.log.write(Denial(hook=hook.payload.event, reason=objection, **facts))
        else:
            run.log.write(SwitchRequest(decision="asked" if objection else "allowed", **facts))
    if is_refused:
        return Reply.refuse(f"switch refused: {objection}{remedy(run.policy, maker)}")
    switches.allowed(switch)
    return Reply.ask(objection) if objection else Reply()


def _objection(run: Run, maker: Maker, usd: float | None) -> tuple[str | None, bool]:
    """And whether a person may overrule it, which takes the leave of every policy that objects."""
    if too_weak := run.refusal(maker):
        return too_weak, False
    too_dear = [policy for policy in run.policies if policy.refusal_of_cost(usd)]
    objection = too_dear[0].refusal_of_cost(usd) if too_dear else None
    return objection, all(policy.over_limit == "ask" for policy in too_dear)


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
