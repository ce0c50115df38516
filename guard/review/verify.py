"""An artifact's verdict, from its bytes and its sidecar alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from guard.base.errors import describe
from guard.policy.rules import Policy
from guard.records import sidecar
from guard.records.story import FileSeal, Story
from guard.records.verdict import APPROVED, BELOW_FLOOR, UNVERIFIED, Judgement
from guard.records.verdict_type import Verdict


@dataclass
class Finding(Judgement):
    artifact: str
    verdict: Verdict = APPROVED
    reason: str | None = None
    sha256: str | None = None
    seal: FileSeal | None = None  # of the run that last changed the file
    edit_of_unrecorded_text: bool = False
    later_halted_runs: list[str] = field(default_factory=list)


def verify(artifact: str, floor: Sequence[str] = ()) -> Finding:
    finding = Finding(artifact)
    try:
        story = Story.of(artifact)
        finding.sha256 = sidecar.sha256_of(artifact)
    except OSError as error:
        finding.lower(UNVERIFIED, describe(error))
        return finding
    finding.later_halted_runs = [seal.run_id for seal in story.later if seal.verdict in (BELOW_FLOOR, UNVERIFIED)]
    finding.seal = story.seals[-1] if story.seals else None
    finding.edit_of_unrecorded_text = story.unrecorded_text
    _judge(finding, story, floor)
    return finding


def _judge(finding: Finding, story: Story, floor: Sequence[str]) -> None:
    seal = finding.seal
    if finding.sha256 is None:
        finding.lower(UNVERIFIED, "there is no such file")
        return
    if seal is None:
        finding.lower(UNVERIFIED, story.doubt or "no guarded run is recorded as having made this file")
        return
    if seal.sha256_after == finding.sha256 or seal.tainted:
        finding.lower(seal.verdict, seal.reason)
    if seal.sha256_after != finding.sha256:
        finding.lower(UNVERIFIED, "the file has changed since it was sealed")
    for earlier in story.seals[:-1]:
        if earlier.tainted:
            finding.lower(earlier.verdict, f"it holds text that run {earlier.run_id} left: {earlier.reason}")
    if doubt := story.doubt or story.inherited_doubt:
        finding.lower(UNVERIFIED, doubt)
    for each in story.seals if floor else ():
        _judge_again(finding, each, floor)


def _judge_again(finding: Finding, seal: FileSeal, floor: Sequence[str]) -> None:
    policy = Policy(floor=floor, agents=msgspec.to_builtins(seal.exceptions.agents))
    # A response that was stopped in its own run wrote nothing.
    for served in (served for served in seal.responses if served.met or seal.tainted):
        if refusal := policy.refusal(served.model, served.agent):
            finding.lower(BELOW_FLOOR, refusal)
