"""An artifact's verdict, from its bytes and its sidecar alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from guard.base.errors import describe
from guard.policy.rules import Policy
from guard.records import sidecar
from guard.records.journal import FORMAT_VERSION, Record
from guard.records.verdict import APPROVED, BELOW_FLOOR, UNVERIFIED, Judgement

Verdict = Literal["below_floor", "unverified", "failed", "approved"]


class Served(msgspec.Struct):
    model: str
    agent: str | None
    count: int
    met: bool


class AgentRule(msgspec.Struct):
    floor: list[str]
    tools: list[str]


class Exceptions(msgspec.Struct):
    allow: list[str]
    deny: list[str]
    agents: dict[str, AgentRule]


class FileSeal(msgspec.Struct):
    run_id: str
    pipeline: str
    timestamp: str
    verdict: Verdict
    reason: str | None
    floor: list[str]
    exceptions: Exceptions
    mode: str
    responses: list[Served]
    sha256_before: str | None
    sha256_after: str | None
    change: Literal["none", "created", "rewritten", "edited", "deleted"]
    tainted: bool
    exact: bool


@dataclass
class Finding(Judgement):
    artifact: str
    verdict: Verdict = APPROVED
    reason: str | None = None
    sha256: str | None = None
    seal: FileSeal | None = None  # of the run that last changed the file
    edit_of_unrecorded_text: bool = False
    later_halted_runs: list[str] = field(default_factory=list)


@dataclass
class Story:
    """What a sidecar tells of the file's present text."""

    seals: list[FileSeal] = field(default_factory=list)  # since the file last started afresh
    later: list[FileSeal] = field(default_factory=list)  # of runs that left it untouched
    doubt: str | None = None  # about what came after the last of `seals`
    inherited_doubt: str | None = None
    unsealed_observers: set[str] = field(default_factory=set)
    unrecorded_text: bool = False
    weak_texts: dict[str | None, FileSeal] = field(default_factory=dict)  # by SHA-256

    def read(self, record: Record | None) -> None:
        if record is None or not isinstance(record.get("v"), int):
            self.doubt = "a line of the sidecar is damaged"
        elif record["v"] > FORMAT_VERSION:
            self.doubt = "the sidecar was written by a later release. Upgrade model-floor"
        elif record.get("event") == "start" and record.get("mode") == "observe":
            self.unsealed_observers.add(str(record.get("run_id")))
        elif record.get("event") == "seal":
            try:
                self._add(msgspec.convert(record, FileSeal))
            except msgspec.ValidationError:
                self.doubt = "a seal in the sidecar is damaged"

    def _add(self, seal: FileSeal) -> None:
        self.unsealed_observers.discard(seal.run_id)
        self.later = [old for old in self.later if old.run_id != seal.run_id]
        if seal.change == "none":
            self.later.append(seal)
            return
        previous = self.seals[-1] if self.seals else None
        if seal.change != "edited":
            self.seals, self.inherited_doubt, self.unrecorded_text = [], None, False
        elif previous and previous.run_id == seal.run_id:  # amended
            self.seals.pop()
        elif not previous or previous.sha256_after != seal.sha256_before:
            self.unrecorded_text = True
            died = "an unsealed run in observe mode may have written part of it" if self.unsealed_observers else None
            self.inherited_doubt = self.inherited_doubt or self.doubt or died
        # Bytes that are known to be weak stay so when a merge or a checkout brings them back.
        if seal.exact:
            self.weak_texts.pop(seal.sha256_after, None)
        elif seal.sha256_after and (source := self.weak_texts.get(seal.sha256_after)):
            self.seals.append(source)
        self.seals.append(seal)
        if source := next((each for each in self.seals if each.tainted), None):
            self.weak_texts[seal.sha256_after] = source
        self.later, self.doubt, self.unsealed_observers = [], None, set()


def verify(artifact: str, floor: Sequence[str] = ()) -> Finding:
    finding, story = Finding(artifact), Story()
    try:
        for record in sidecar.read(artifact):
            story.read(record)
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
            finding.lower(earlier.verdict, f"it is an edit of what run {earlier.run_id} left: {earlier.reason}")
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
