"""The judge. The gate, the seal, `verify` and `audit` all get their verdict here."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from guard.judge.verdict import APPROVED, BELOW_FLOOR, FAILED, UNVERIFIED, Judgement, worst
from guard.policy.rules import Maker, Policy


@dataclass
class Evidence:
    """All that a verdict rests on."""

    makers: Collection[Maker] = ()  # of the responses that count
    calls: Collection[tuple[str, Maker]] = ()  # each tool that ran and may have changed something, with its caller
    findings: list[Judgement] = field(default_factory=list)  # what else is known: a gap in the proof, a failure


def judge(policy: Policy, evidence: Evidence) -> Judgement:
    """Approval needs a response, and no objection."""
    if found := objection(policy, evidence):
        return found
    return Judgement(APPROVED) if evidence.makers else Judgement(FAILED, "no response arrived")


def objection(policy: Policy, evidence: Evidence) -> Judgement | None:
    """The worst that the evidence shows so far. While there is none, a run may go on."""
    found = [*_against_makers(policy, evidence), *(each for each in evidence.findings if each.verdict != APPROVED)]
    return worst(*found) if found else None


def _against_makers(policy: Policy, evidence: Evidence) -> Iterator[Judgement]:
    for maker in evidence.makers:
        if refusal := policy.refusal_of_maker(maker):
            yield Judgement(BELOW_FLOOR, refusal)
        elif maker.effort is None and policy.effort_of(maker.agent):
            yield Judgement(UNVERIFIED, f"the effort of {policy.recorded(maker.model)} was not recorded")
    for tool, maker in evidence.calls:
        if refusal := policy.refusal_of_call(tool, maker):
            yield Judgement(BELOW_FLOOR, refusal)
