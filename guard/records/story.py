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
    sources: "list[FileSeal]" = []

    @property
    def bearing(self) -> tuple[object, ...]:
        """All that matters of it once a later run has changed the file."""
        served = frozenset((each.model, each.agent, each.met) for each in self.responses)
        return self.tainted and self.verdict, served, repr(self.exceptions.agents)


def as_sources(seals: list[FileSeal]) -> list[object]:
    return [msgspec.to_builtins(msgspec.structs.replace(seal, sources=[])) for seal in _distinct(seals)]


def _distinct(seals: list[FileSeal]) -> list[FileSeal]:
    return list({seal.bearing: seal for seal in seals}.values())


@dataclass
class Story:
    seals: list[FileSeal] = field(default_factory=list)  # the last one, after those behind the text that it kept
    later: list[FileSeal] = field(default_factory=list)  # of runs that left it untouched
    doubt: str | None = None  # about what came after the last of `seals`
    inherited_doubt: str | None = None
    unsealed_observers: set[str] = field(default_factory=set)
    unrecorded_text: bool = False
    texts: dict[str | None, list[FileSeal]] = field(default_factory=dict)  # `seals` for each SHA-256 it has had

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
            self.seals = self.seals[:-1]
        elif not previous or previous.sha256_after != seal.sha256_before:
            self.unrecorded_text = True
            died = "an unsealed run in observe mode may have written part of it" if self.unsealed_observers else None
            self.inherited_doubt = self.inherited_doubt or self.doubt or died
        # Bytes keep their makers when a merge or a checkout brings them back.
        makers = self.texts.get(seal.sha256_after, []) if seal.sha256_after and not seal.exact else []
        self.seals = self.texts[seal.sha256_after] = [*_distinct([*self.seals, *makers, *seal.sources]), seal]
        self.later, self.doubt, self.unsealed_observers = [], None, set()
