"""What a sidecar tells of its file's present text."""

from dataclasses import dataclass, field
from typing import Literal, Self

import msgspec

from guard.records import sidecar
from guard.records.journal import FORMAT_VERSION, Record
from guard.records.verdict_type import Verdict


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
    weak_source: "FileSeal | None" = None


@dataclass
class Story:
    seals: list[FileSeal] = field(default_factory=list)  # since the file last started afresh
    later: list[FileSeal] = field(default_factory=list)  # of runs that left it untouched
    doubt: str | None = None  # about what came after the last of `seals`
    inherited_doubt: str | None = None
    unsealed_observers: set[str] = field(default_factory=set)
    unrecorded_text: bool = False
    weak_texts: dict[str | None, FileSeal] = field(default_factory=dict)  # by SHA-256

    @classmethod
    def of(cls, artifact: str) -> Self:
        story = cls()
        for record in sidecar.read(artifact):
            story._read(record)
        return story

    def _read(self, record: Record | None) -> None:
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
        self.seals += [seal.weak_source, seal] if seal.weak_source else [seal]
        if source := next((each for each in self.seals if each.tainted), None):
            self.weak_texts[seal.sha256_after] = source
        self.later, self.doubt, self.unsealed_observers = [], None, set()
