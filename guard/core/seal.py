"""The end of a run: bind its verdict and its models to each artifact's SHA-256."""

import hashlib
import io
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, cast

from guard.artifacts.authorship import Claim, WatchedFile
from guard.artifacts.spans import CHANGED_OUTSIDE
from guard.base.clock import timestamp
from guard.base.errors import describe_for_record
from guard.base.files import replace_file
from guard.core.client import Client
from guard.core.conversation import RunResponse
from guard.core.run import Run
from guard.judge.verdict import APPROVED, BELOW_FLOOR, FAILED, UNVERIFIED, Judgement, worst
from guard.records import sidecar
from guard.records.history import SidecarHistory, as_sources, judge_kept_text
from guard.records.types import (
    FORMAT_VERSION,
    Error,
    Exceptions,
    FileSeal,
    Seal,
    SealBase,
    SealedFile,
    Served,
    SwitchRecord,
    Usage,
)


@dataclass(frozen=True)
class Delivery:
    """What `--output` is to write."""

    path: str
    content: IO[bytes]
    from_script: bool = False

    @cached_property
    def sha256(self) -> str:
        self.content.seek(0)
        return hashlib.file_digest(cast(io.BufferedReader, self.content), "sha256").hexdigest()


@dataclass
class Sealed:
    seal: Seal
    notes: list[str] = field(default_factory=list)  # about single files, where the run itself is not in doubt
    untouched: list[str] = field(default_factory=list)  # literal artifacts, which keep the verdict that they had
    changed: list[str] = field(default_factory=list)  # the paths of the artifacts that the run changed
    records: list[str] = field(default_factory=list)  # the paths of the sidecars and the repository's records


class Sealer:
    """A prompt can go on after its seal, so a run may be sealed again. The last seal holds."""

    def __init__(self, run: Run, clients: Sequence[Client]) -> None:
        self._run = run
        self._clients = clients
        self.last: Sealed | None = None
        self._revision = -1
        self._contents: list[tuple[str, str | None]] = []
        self._models: Counter[str] = Counter()
        self._efforts: Counter[str] = Counter()

    @property
    def has_new_evidence(self) -> bool:
        return self._revision != self._run.revision

    @property
    def files_have_changed(self) -> bool:
        return self._contents != [(file.path, file.after) for file in self._run.files.authorship.look_at_all()]

    @property
    def went_below(self) -> bool:
        switches = (event for event in self._run.log.events if isinstance(event, SwitchRecord))
        weak = any(self._run.refusal(each.maker) for each in self._run.discarded)
        return weak or any(switch.floor == "below" for switch in switches)

    def seal(self, failure: str | None = None, delivery: Delivery | None = None, *, is_last: bool = True) -> Sealed:
        """`failure` says how the client failed. Before the last seal, a literal artifact may still be to come."""
        run = self._run
        files = run.files.authorship.look_at_all()
        seal = self._draft(run.judgement(*([Judgement(FAILED, failure)] if failure else [])))
        literals = [file for file in files if file.path in run.files.artifacts.literals]
        weighed = [self._weigh(file, seal) for file in literals if not (delivery and delivery.path == file.path)]
        weighed += [self._weigh_output(delivery)] if delivery else []
        seal.verdict, seal.reason = worst(
            seal.judgement, *weighed, *(self._missing(files, delivery) if is_last else ())
        )
        if delivery and (seal.verdict == APPROVED or not (run.policy.enforcing or failure)):
            seal.verdict, seal.reason = worst(seal.judgement, self._deliver(delivery, weak=seal.verdict != APPROVED))
        sealed = Sealed(seal)
        for file in files:
            self._seal_file(file, sealed)
        self._seal_journal(sealed)
        self.last, self._revision = sealed, run.revision
        self._contents = [(file.path, file.after) for file in files]
        return sealed

    def _draft(self, judgement: Judgement) -> Seal:
        """With the verdict on the run, before its files are weighed."""
        run, policy = self._run, self._run.policy
        allow, deny = ([policy.recorded(name) for name in names] for names in (policy.allow, policy.deny))
        witnesses = {client.on_wire for client in self._clients if client.conversations} or {False}
        sessions = (session for client in self._clients for session, _ in client.conversations if session)
        return Seal(
            v=FORMAT_VERSION,
            timestamp=timestamp(),
            run_id=run.id,
            pipeline=policy.pipeline,
            verdict=judgement.verdict,
            reason=judgement.reason,
            floor=list(map(policy.recorded, policy.floor)),
            effort=policy.effort,
            exceptions=Exceptions(allow, deny, policy.recorded_agents(), policy.trust_gateway),
            mode=policy.mode,
            witness="relay" if all(witnesses) else "transcript",
            responses=self._tally(run.responses),
            discarded=self._tally(run.discarded),
            advisors=sorted(run.advisors),
            earlier_below_floor=run.earlier_weak,
            client_version=next((client.version for client in self._clients if client.version), None),
            amends=self.last.seal.verdict if self.last else None,
            sessions=list(dict.fromkeys(sessions)),
        )

    def _tally(self, responses: Iterable[RunResponse]) -> list[Served]:
        run = self._run
        return [
            Served(run.policy.recorded(maker.model), maker.agent, count, not run.refusal(maker), maker.effort)
            for maker, count in Counter(response.maker for response in responses).items()
        ]

    def _weigh(self, file: WatchedFile, base: SealBase) -> Judgement:
        """What a literal artifact's end means for the run."""
        name = self._shown(file.path)
        try:
            verdict, reason = self._verdict_of(file, base)
        except OSError as error:
            return Judgement(UNVERIFIED, f"the sidecar of {name} could not be read: {describe_for_record(error)}")
        if verdict == BELOW_FLOOR and file.after:
            return Judgement(verdict, f"{name}: {reason}. Delete the file, or have it written afresh")
        if file.change != "none":
            return Judgement(verdict if verdict == UNVERIFIED and file.after else APPROVED, f"{name}: {reason}")
        if file.changed_outside and file.after:
            return Judgement(UNVERIFIED, f"{name}: {CHANGED_OUTSIDE}")
        if file.after not in (None, file.at_start) and verdict != APPROVED:
            return Judgement(UNVERIFIED, f"{name}: git brought in text that is not approved: {reason}")
        return Judgement(APPROVED)

    def _verdict_of(self, file: WatchedFile, base: SealBase) -> Judgement:
        """What `verify` will say once the file is sealed."""
        history = SidecarHistory.of(file.path)
        if file.change == "none" and not history.latest:
            history = self._run.files.texts.remembered(file.path)
        history.add(self._file_seal(file, base, history))
        return history.judgement(file.after, self._run.policy)

    def _missing(self, files: list[WatchedFile], delivery: Delivery | None) -> Iterable[Judgement]:
        artifacts = self._run.files.artifacts
        made = {file.path for file in files if file.after} | ({delivery.path} if delivery else set())
        for path in artifacts.literals:
            if not made & {path, *artifacts.twins(path)}:
                yield Judgement(FAILED, f"the artifact {self._shown(path)} does not exist")

    def _weigh_output(self, delivery: Delivery) -> Judgement:
        """A script may print any file."""
        copied = self._run.files.texts.seals_behind(delivery.sha256, delivery.path) if delivery.from_script else ()
        verdict, reason = judge_kept_text(copied, self._run.policy)
        return Judgement(verdict, f"{self._shown(delivery.path)}: {reason}")

    def _deliver(self, delivery: Delivery, *, weak: bool) -> Judgement:
        """A client's answer counts as a Write by its model, and a script's output as a command's."""
        files, path = self._run.files, os.path.realpath(delivery.path)
        makers = (
            each.maker for each in reversed(self._run.responses) if not (each.maker.agent or delivery.from_script)
        )
        try:
            sidecar.append(delivery.path, [])  # no file is replaced that can't be sealed
            span = files.call_begins(
                None, path, "unknown" if delivery.from_script else delivery.sha256, next(makers, None)
            )
            span.weak, span.succeeded = weak, True
            files.spans.note(span)
            delivery.content.seek(0)
            replace_file(path, delivery.content, sync=True)
            files.call_ends(span)
        except OSError as error:
            self._run.log.write(Error(component="seal", reason=describe_for_record(error)))
            return Judgement(FAILED, f"{self._shown(delivery.path)} could not be written: {describe_for_record(error)}")
        return Judgement(APPROVED)

    def _file_seal(self, file: WatchedFile, base: SealBase, history: SidecarHistory) -> FileSeal:
        claim = (file.change != "none" and file.claim) or Claim()
        sources = list(claim.sources)
        if file.change == "edited" and file.before not in history.versions:  # the run may have removed the sidecar
            earlier = self._run.files.texts.remembered(file.path).latest
            sources += [seal for run, each in earlier.items() if run not in history.latest for seal in each.seals]
        verdict, reason = worst(base.judgement, Judgement(UNVERIFIED if claim.doubt else APPROVED, claim.doubt))
        common: dict[str, Any] = {name: getattr(base, name) for name in SealBase.__struct_fields__}
        common.update(verdict=verdict, reason=reason)
        return FileSeal(
            **common,
            sha256_before=file.at_start if file.change == "none" else file.before,
            sha256_after=file.after,
            change=file.change,
            tainted=claim.tainted,
            exact=file.is_exact,
            by_command=claim.by_command,
            follows=list(history.latest),
            sources=as_sources(seal for seal in sources if seal.run_id != base.run_id),
        )

    def _seal_file(self, file: WatchedFile, sealed: Sealed) -> None:
        run, seal, name = self._run, sealed.seal, self._shown(file.path)
        is_literal = file.path in run.files.artifacts.literals
        try:
            history = SidecarHistory.of(file.path)
            if not (is_literal or file.after or history.records):
                return  # a deleted file is sealed only to close what its sidecar says
            own = self._file_seal(file, seal, history)
            run.log.seal(file.path, own)
        except OSError as error:
            reason = f"the sidecar of {name} could not be written: {describe_for_record(error)}"
            run.log.write(Error(component="seal", reason=reason))
            seal.verdict, seal.reason = worst(seal.judgement, Judgement(UNVERIFIED, reason))
            seal.artifacts.append(SealedFile(name, UNVERIFIED, file.change, file.after))
            return
        history.add(own)
        found = history.judgement(file.after, run.policy) if file.change != "none" and file.after else own.judgement
        seal.artifacts.append(SealedFile(name, found.verdict, file.change, file.after, own.by_command))
        sealed.records.append(file.path + sidecar.SUFFIX)
        sealed.changed += [file.path] if file.change != "none" else []
        sealed.untouched += [name] if file.change == "none" and file.after else []
        if worst(seal.judgement, found).verdict != seal.verdict:
            sealed.notes.append(f"{name} is {found}")

    def _seal_journal(self, sealed: Sealed) -> None:
        run = self._run
        if run.files.repository:
            sealed.records += run.files.repository.write(sealed.seal)
        makers = [each.maker for each in (*run.responses, *run.discarded)]
        models = Counter(run.policy.canonical(maker.model) for maker in makers)
        efforts = Counter(maker.effort for maker in makers if maker.effort)
        run.log.journal.write(Usage(responses=dict(models - self._models), efforts=dict(efforts - self._efforts)))
        self._models, self._efforts = models, efforts
        run.log.journal.write(sealed.seal, sync=True)

    def _shown(self, path: str) -> str:
        """Never absolute."""
        inside = self._run.folder + "/"
        return path.removeprefix(inside) if path.startswith(inside) else os.path.basename(path)
