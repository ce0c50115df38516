"""Finding a run's records, and putting them together."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from guard.base.codec import dumps, object_in
from guard.base.errors import UsageError
from guard.base.files import is_locked, lines_backwards
from guard.records import sidecar
from guard.records.journal import Record
from guard.records.state import StateDir
from guard.records.verdict import UNVERIFIED
from guard.review.verify import verify

IN_PROGRESS = "in_progress"
NOT_STARTED = "not_started"
_IDENTIFYING = ("tool", "input_sha256")


@dataclass
class RunReport:
    run_id: str
    pipeline: str | None = None
    verdict: str = UNVERIFIED
    reason: str | None = "the run ended without a seal"
    started: str | None = None
    ended: str | None = None
    floor: list[str] = field(default_factory=list)
    mode: str | None = None
    client_version: str | None = None
    responses: list[Record] = field(default_factory=list)
    discarded: list[Record] = field(default_factory=list)
    earlier_below_floor: dict[str, int] = field(default_factory=dict)
    timeline: list[Record] = field(default_factory=list)  # switches, halts, retries and errors
    denials: list[Record] = field(default_factory=list)
    calls: list[Record] | None = None  # None without the journal, which alone holds them
    cache_write_usd: float = 0
    artifacts: list[Record] = field(default_factory=list)

    def add(self, record: Record) -> None:
        event = record.get("event")
        fields = {key: value for key, value in record.items() if key not in ("v", "run_id", "pipeline")}
        self.pipeline = record.get("pipeline")
        if event == "start":
            self.started = record.get("timestamp")
            self._take(record, "floor", "mode")
        elif event == "seal":
            self.ended = record.get("timestamp")
            self._take(record, "verdict", "reason", "floor", "mode", "client_version", "artifacts")
            self._take(record, "responses", "discarded", "earlier_below_floor")
        elif event == "switch_detail":
            switches = [old for old in self.timeline if old["event"] == "switch" and old.get("to") == record.get("to")]
            for switch in switches[-1:]:
                switch.update({key: record[key] for key in ("cause", "cache_write_usd") if key in record})
        elif event in ("switch", "halt", "retry", "rewind", "error"):
            self.timeline.append(fields)
        elif event == "denial":
            self.denials.append(fields)
        elif event == "call" and self.calls is not None:
            self.calls.append(fields)
        elif event == "call_denied" and self.calls:
            same = [call for call in self.calls if all(call.get(key) == record.get(key) for key in _IDENTIFYING)]
            if same:
                self.calls.remove(same[-1])
        if isinstance(cost := record.get("cache_write_usd"), int | float):
            self.cache_write_usd += cost

    def _take(self, record: Record, *keys: str) -> None:
        """A value of the wrong shape is damage, and is left out."""
        for key in keys:
            value: Any = record.get(key)
            default = getattr(self, key)
            if not isinstance(default, list | dict):
                setattr(self, key, value if value is None else str(value))
            elif isinstance(value, type(default)):
                wanted = str if key == "floor" or isinstance(value, dict) else dict
                setattr(self, key, value if all(isinstance(item, wanted) for item in value) else default)


def report_of_run(state: StateDir, run_id: str) -> RunReport:
    records = _journal_records(state, run_id)
    if not records:
        raise UsageError(f"the journal in {state.path} has no run {run_id}. Was it pruned, or is --state-dir needed?")
    return _report(state, RunReport(run_id, calls=[]), records)


def report_of_last_run(state: StateDir, pipeline: str | None) -> RunReport:
    folders = [folder for folder in _pipelines(state) if pipeline in (None, folder.name)]
    latest = [record for folder in folders if (record := next(_newest_first(folder), None))]
    if not latest:
        known = ", ".join(folder.name for folder in _pipelines(state))
        what = f"no run of {pipeline}. It has: {known}" if pipeline and known else "no run. Is --state-dir needed?"
        raise UsageError(f"the journal in {state.path} has {what}")
    return report_of_run(state, str(max(latest, key=lambda record: str(record.get("timestamp"))).get("run_id")))


def report_of_artifact(state: StateDir, artifact: str) -> RunReport:
    """Of the run that last changed the file, else of the last one that tried. The verdict is the file's."""
    finding, records = verify(artifact), list(filter(None, sidecar.read(artifact)))
    if not records:
        raise UsageError(f"{artifact} has no records in {artifact}{sidecar.SUFFIX}. Was it an artifact of a run?")
    run_id = finding.seal.run_id if finding.seal else str(records[-1].get("run_id"))
    journal = _journal_records(state, run_id)
    own = journal or [record for record in records if record.get("run_id") == run_id]
    report = _report(state, RunReport(run_id, calls=[] if journal else None), own)
    if finding.seal or report.verdict == "approved":
        report.verdict, report.reason = finding.verdict, finding.reason
    change = finding.seal.change if finding.seal else "none"
    report.artifacts = [{"file": artifact, "verdict": finding.verdict, "change": change, "sha256": finding.sha256}]
    report.timeline += [{"event": "later_halt", "run": run} for run in finding.later_halted_runs[-3:]]
    return report


def _report(state: StateDir, report: RunReport, records: list[Record]) -> RunReport:
    for record in records:
        report.add(record)
    locks = [os.path.basename(str(record["lock"])) for record in records if record.get("lock")]
    if not report.ended and any(is_locked(f"{state.locks}/{lock}") for lock in locks):
        report.verdict, report.reason = IN_PROGRESS, None
    elif not report.ended and not report.started:
        report.verdict, report.reason = NOT_STARTED, "no prompt has followed"
    return report


def _pipelines(state: StateDir) -> list[Path]:
    return sorted(Path(state.journal).glob("*/"))


def _newest_first(folder: Path) -> Iterator[Record]:
    """Not only starts: with installed hooks, a switch between two prompts comes before its run's."""
    for path in sorted(folder.glob("*.jsonl"), reverse=True):
        for _, line in lines_backwards(str(path)):
            if (record := object_in(line) if line else None) and record.get("run_id"):
                yield record


def _journal_records(state: StateDir, run_id: str) -> list[Record]:
    """An ID begins with the day on which its run did, so earlier files are read only if the clock has jumped."""
    day = f"{run_id[:4]}-{run_id[4:6]}-{run_id[6:8]}"
    paths = sorted(Path(state.journal).glob("*/*.jsonl"), key=lambda path: (path.stem < day, path.stem))
    wanted = dumps(run_id).encode()
    records: list[Record] = []
    for path in paths:
        if records and path.parent.name != records[0].get("pipeline"):
            continue
        with path.open("rb") as file:
            found = [record for line in file if wanted in line and (record := object_in(line))]
        found = [record for record in found if record.get("run_id") == run_id]
        if not found and any(record.get("event") == "seal" for record in records):
            break
        records += found
    return records
