"""A seal's responses, put before the judge again. A stored verdict can only be confirmed or made worse."""

from collections.abc import Collection
from dataclasses import replace

from guard.base.errors import UsageError
from guard.judge.judging import Evidence, judge
from guard.judge.verdict import UNVERIFIED, Judgement, worst
from guard.policy.rules import Maker, Policy
from guard.records.types import SealBase


def judge_again(seal: SealBase, makers: Collection[Maker], in_force: Policy | None) -> Judgement:
    """These makers of the seal's run, by the policy that it records and by the one in force."""
    exceptions, evidence = seal.exceptions, Evidence(makers)
    recorded = Policy(seal.floor, exceptions.allow, exceptions.deny, seal.effort, agents=exceptions.agents)
    policies = [recorded]
    if in_force:
        # A reviewer who names no floor keeps the run's, and one who does keeps its exceptions for subagents.
        floors = in_force if in_force.floor or in_force.allow else recorded
        agents = exceptions.agents | in_force.recorded_agents()
        policies.append(replace(in_force, floor=floors.floor, allow=floors.allow, agents=agents))
    try:
        return worst(*(judge(policy, evidence) for policy in policies))
    except UsageError:
        return Judgement(UNVERIFIED, "the seal names a floor that can't be read. Upgrade model-floor")


def judge_seal(seal: SealBase, in_force: Policy | None) -> Judgement:
    """The whole run."""
    return worst(seal.judgement, judge_again(seal, [each.maker for each in seal.responses], in_force))
