"""What a sidecar says of the texts that its file has held."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import msgspec

from guard.judge.verdict import APPROVED, FAILED, UNVERIFIED, Judgement, worst
from guard.policy.rules import Policy
from guard.records import sidecar
from guard.records.rejudging import judge_again, judge_seal
from guard.records.types import FileSeal, LaterFormatError, SidecarRecord, Start, parse_sidecar_line


@dataclass(frozen=True)
class Version:
    """One text of the file."""

    seal: FileSeal  # of the run that left it
    earlier: tuple[FileSeal, ...] = ()  # of the runs whose text it kept or copied
    doubt: str | None = None  # about the text that it kept
    edits_unrecorded_text: bool = False

    @property
    def seals(self) -> tuple[FileSeal, ...]:
        return (*self.earlier, self.seal)

    def judgement(self, in_force: Policy | None = None) -> Judgement:
        doubts = [Judgement(UNVERIFIED, self.doubt)] if self.doubt else []
        return worst(judge_seal(self.seal, in_force), judge_kept_text(self.earlier, in_force), *doubts)

    def as_copied(self) -> tuple[FileSeal, ...]:
        """An edit may redeem what a halted or doubtful run left. A mere copy does not."""
        verdict, reason = self.judgement()
        if verdict in (APPROVED, FAILED):
            return self.seals
        return (*self.earlier, msgspec.structs.replace(self.seal, verdict=verdict, reason=reason, tainted=True))


def judge_kept_text(seals: Iterable[FileSeal], in_force: Policy | None = None) -> Judgement:
    """Text that a later run kept. A response that was stopped in its own run wrote none of it."""
    found = Judgement(APPROVED)
    for seal in seals:
        makers = [each.maker for each in seal.responses if each.met]
        if seal.tainted or makers:
            verdict, reason = judge_seal(seal, in_force) if seal.tainted else judge_again(seal, makers, in_force)
            found = worst(found, Judgement(verdict, f"it holds text that run {seal.run_id} left: {reason}"))
    return found


def distinct(seals: Iterable[FileSeal]) -> tuple[FileSeal, ...]:
    """One for each way in which kept text can be judged, so that a long history stays short."""

    def key(seal: FileSeal) -> object:
        served = frozenset((each.maker, each.met) for each in seal.responses)
        return seal.tainted and seal.verdict, served, repr(seal.exceptions.agents)

    return tuple({key(seal): seal for seal in seals}.values())


def as_sources(seals: Iterable[FileSeal]) -> list[FileSeal]:
    return [msgspec.structs.replace(seal, sources=[], follows=None) for seal in distinct(seals)]


@dataclass
class SidecarHistory:
    records: list[SidecarRecord] = field(default_factory=list)
    versions: dict[str | None, Version] = field(default_factory=dict)  # by SHA-256
    latest: dict[str, Version] = field(default_factory=dict)  # by run ID; several after a union merge
    later: dict[str, FileSeal] = field(default_factory=dict)  # by run ID: those since, that left the file untouched
    doubt: str | None = None  # about what came after the latest
    _unsealed_observers: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, artifact: str) -> Self:
        return cls.read(sidecar.content_of(artifact))

    @classmethod
    def read(cls, content: bytes) -> Self:
        history = cls()
        for line in content.split(b"\n"):
            try:
                if record := parse_sidecar_line(line):
                    history.add(record)
            except LaterFormatError:
                history.doubt = "the sidecar was written by a later release. Upgrade model-floor"
            except ValueError:
                history.doubt = "a line of the sidecar is damaged"
        return history

    def current(self, sha256: str | None) -> Version | None:
        """The latest version, if these are its bytes."""
        return next((each for each in reversed(self.latest.values()) if each.seal.sha256_after == sha256), None)

    def judgement(self, sha256: str | None, in_force: Policy | None = None) -> Judgement:
        """The verdict on a file with these bytes."""
        if sha256 is None:
            return Judgement(UNVERIFIED, "there is no such file")
        if not self.latest:
            return Judgement(UNVERIFIED, self.doubt or "no guarded run is recorded as having made this file")
        if version := self.current(sha256):
            return worst(version.judgement(in_force), Judgement(UNVERIFIED if self.doubt else APPROVED, self.doubt))
        # Weak text stays weak when someone touches it up, or brings it back.
        behind = [self.versions[sha256]] if sha256 in self.versions else self.latest.values()
        kept = judge_kept_text((seal for each in behind for seal in each.seals), in_force)
        return worst(Judgement(UNVERIFIED, "the file has changed since it was sealed"), kept)

    def add(self, record: SidecarRecord) -> None:
        self.records.append(record)
        if isinstance(record, Start) and record.mode == "observe":
            self._unsealed_observers.add(record.run_id)
        if not isinstance(record, FileSeal):
            return
        self._unsealed_observers.discard(record.run_id)
        self.later.pop(record.run_id, None)
        if record.change == "none":
            self.later[record.run_id] = record
            return
        version = self.versions[record.sha256_after] = self.version_left_by(record)
        self.latest = {run: each for run, each in self.latest.items() if not _follows(record, run)}
        self.latest[record.run_id] = version
        self.later, self.doubt, self._unsealed_observers = {}, None, set()

    def version_left_by(self, seal: FileSeal) -> Version:
        version = self._kept_by_edit(seal) if seal.change == "edited" else Version(seal)
        # Bytes that a command brings back keep their verdict.
        same = self.versions.get(seal.sha256_after) if seal.sha256_after and not seal.exact else None
        earlier = [*version.earlier, *(same.seals if same else ()), *seal.sources]
        return replace(version, earlier=distinct(each for each in earlier if each.run_id != seal.run_id))

    def _kept_by_edit(self, seal: FileSeal) -> Version:
        followed = [each for run, each in self.latest.items() if _follows(seal, run)]
        known = self.versions.get(seal.sha256_before)
        is_recorded = known is not None or seal.run_id in self.latest
        # A command may have merged in any of the latest texts, and so may whoever left an unrecorded one.
        kept = [known] if known and not seal.by_command and seal.run_id not in self.latest else [known, *followed]
        versions = [each for each in kept if each]
        doubts = [each.doubt for each in versions]
        if not is_recorded:
            died = "an unsealed run in observe mode may have written part of it" if self._unsealed_observers else None
            doubts += [self.doubt, died]
        unrecorded = not is_recorded or any(each.edits_unrecorded_text for each in versions)
        earlier = tuple(each for version in versions for each in version.seals)
        return Version(seal, earlier, next(filter(None, doubts), None), unrecorded)


def _follows(seal: FileSeal, run_id: str) -> bool:
    return seal.follows is None or run_id in (*seal.follows, seal.run_id)
