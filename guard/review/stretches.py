"""One transcript, cut into stretches of responses by the same model."""

from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

from guard.base.errors import EvidenceError, describe_for_record
from guard.base.files import reading
from guard.client.folders import subagent_facts
from guard.client.skimming import skim
from guard.client.tools import has_effects, target_of
from guard.client.transcript import HANDOVER, Entry, Listener, Reader, text_of
from guard.policy.rules import Policy


class Call(NamedTuple):
    tool: str
    file: str | None
    refusal: str


@dataclass
class Stretch:
    model: str
    agent: str | None
    timestamp: str
    before: str | None
    cause: str
    refusal: str | None
    # Hashes, as a gigabyte of transcripts holds more IDs than fit the memory that an audit may take.
    responses: "array[int]" = field(default_factory=lambda: array("q"))
    calls: list[Call] = field(default_factory=list)  # those that the policy would have stopped
    new_responses: int = 0  # those that no earlier transcript holds


@dataclass
class Summary:
    path: str
    size: int = 0
    began: str = ""
    stretches: list[Stretch] = field(default_factory=list)
    damage: str | None = None


class _Cutter(Listener):
    def __init__(self, summary: Summary, policy: Policy, since: str, *, is_subagent: bool) -> None:
        self.stretches = summary.stretches
        self.policy = policy
        self.since = since
        self.is_subagent = is_subagent
        self.agent = subagent_facts(summary.path)[0] if is_subagent else None
        self.current: Stretch | None = None
        self.previous: str | None = None
        self.announced: tuple[str | None, str] | None = None
        self.unanswered: dict[str, tuple[Stretch, Call]] = {}

    def response(self, entry: Entry, response_id: str, model: str, handed_over_by: str | None) -> None:
        if self.since and str(entry.get("timestamp", self.since)) < self.since:
            self.current = None
        else:
            if self.current is None or model != self.previous:
                self.current = self._begin(entry, model, handed_over_by)
            self.current.responses.append(hash((response_id, model)))
        self.previous, self.announced = model, None

    def _begin(self, entry: Entry, model: str, handed_over_by: str | None) -> Stretch:
        agent = self.agent or (text_of(entry, "attributionAgent") if self.is_subagent else None)
        asked, before = text_of(entry, "requestedModel"), None if self.previous == model else self.previous
        if handed_over_by:
            before, cause = handed_over_by, HANDOVER
        elif self.announced:
            before, cause = self.announced[0] or before, self.announced[1]
        elif asked and not self.policy.same_model(asked, model):
            before, cause = asked, "not_as_requested"
        else:
            cause = "started" if not before else "requested" if asked else "unknown"
        time = text_of(entry, "timestamp") or ""
        self.stretches.append(Stretch(model, agent, time, before, cause, self.policy.refusal(model, agent)))
        return self.stretches[-1]

    def fallback(self, before: str | None, after: str, cause: str) -> None:
        self.announced = before, cause

    def call(self, entry: Entry, call_id: str, tool: str, arguments: object, model: str) -> None:
        stretch = self.current
        if stretch and (stretch.refusal or stretch.agent) and has_effects(tool):
            refusal = stretch.refusal or self.policy.refusal_of_call(tool, model, stretch.agent)
            if refusal:
                stretch.calls.append(Call(tool, target_of(tool, arguments), refusal))
                self.unanswered[call_id] = stretch, stretch.calls[-1]

    def result(self, call_id: str, error: str | None) -> None:
        if self.unanswered and (found := self.unanswered.pop(call_id, None)):
            stretch, call = found
            # A file tool that failed wrote nothing. A cheaper agent's failed call is, as a rule, one that was refused.
            if error is not None and (call.file or not stretch.refusal):
                stretch.calls.remove(call)


def summarise(path: str, policy: Policy, since: str) -> Summary:
    summary = Summary(path)
    damaged = []
    try:
        cutter, read = _Cutter(summary, policy, since, is_subagent="/subagents/" in path), Reader().read
        with reading(path) as file:
            for number, entry in enumerate(skim(file), 1):
                try:
                    read(entry, cutter)
                    summary.began = summary.began or text_of(entry, "timestamp") or ""
                except EvidenceError:
                    damaged.append(number)
            summary.size = file.tell()
    except OSError as error:
        summary.damage = f"it can't be read: {describe_for_record(error)}"
    if damaged:
        others = f", and {len(damaged) - 1} more" if len(damaged) > 1 else ""
        summary.damage = f"line {damaged[0]} is damaged{others}"
    return summary
