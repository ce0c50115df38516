"""What to do about a refusal that may come as a surprise. A remedy may name an account, so it stays out of records."""

from guard.policy.names import RANK
from guard.policy.rules import Maker, Policy

# Built-in agents that don't inherit every model: Explore stops at Opus, and the other runs on Sonnet.
CAPPED_AGENTS = {"Explore": "opus", "statusline-setup": "sonnet"}


def remedy(policy: Policy, maker: Maker) -> str:
    """A sentence to add to the refusal, or nothing."""
    name, agent = maker.model, maker.agent
    model, floors = policy.model(name), policy.floor_of(agent)
    if not policy.refusal(name, agent):
        return _for_effort(policy, maker) if policy.refusal_of_maker(maker) else ""
    if model is None:
        return f'. If you know which model it is, add a line under [names]: "{name}" = "claude-FAMILY-VERSION"'
    if agent and CAPPED_AGENTS.get(agent) == model.family and not policy.rule_of(agent):
        return (
            f'. The client runs {agent} on that model. To let it read, add under [agents]: {agent} = "{model.family}"'
        )
    stronger = any(RANK[model.family] > RANK[floor.family] for floor in map(policy.model, floors) if floor)
    denied = any(policy.same_model(name, entry) for entry in policy.deny)
    if model.version and stronger and not denied:
        entries = ", ".join(f'"{policy.recorded(entry)}"' for entry in [*floors, model.canonical])
        return f". Only its version falls short; to admit it, set floor = [{entries}]"
    return ""


def _for_effort(policy: Policy, maker: Maker) -> str:
    advice = (
        f". Give the client --effort {policy.effort_of(maker.agent)}; an `effort:` in a skill or agent outranks that"
    )
    if not maker.agent:
        return advice
    floor = policy.canonical(maker.model)
    return f'{advice}. Or add under [agents]: {maker.agent} = {{ floor = "{floor}", effort = "{maker.effort}" }}'
