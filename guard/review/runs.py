"""Finding a run's records, and putting them together."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from guard.base.codec import dumps
from guard.base.errors import UsageError
from guard.base.files import is_locked, lines_backwards, reading
from guard.judge.verdict import APPROVED
from guard.policy.rules import Policy
from guard.records import sidecar
from guard.records.state import StateDir
from guard.records.types import Record, Seal, SealedFile, Start, parse_journal_line, parse_sidecar_line
from guard.review.report import IN_PROGRESS, NOT_STARTED, LaterHalt, RunReport
from guard.review.verify import verify

Parser = Callable[[bytes], Record | None]


def report_of_run(state: StateDir, run_id: str) -> RunReport:
    records = _journal_records(state, run_id)
    if not records:
        raise UsageError(f"the journal in {state.path} has no run {run_id}. Was it pruned, or is --state-dir needed?")
    return _report(state, RunReport(run_id, calls=[]), records)


def report_of_last_run(state: StateDir, pipeline: str | None) -> RunReport:
    # Not only starts: with installed hooks, a switch between two prompts comes before its run's.
    latest = [record for folder in pipelines(state, pipeline) if (record := next(_newest_first(folder), None))]
    if not latest:
        raise UsageError(f"the journal in {state.path} has no run. Is --state-dir needed?")
    return report_of_run(state, max(latest, key=lambda record: record.timestamp).run_id)


def report_of_artifact(state: StateDir, artifact: str, in_force: Policy) -> RunReport:
    """Of the run that last changed the file, else of the last one that tried. The verdict is the file's."""
    finding, lines = verify(artifact, in_force), sidecar.content_of(artifact).split(b"\n")
    last = finding.seal or next(readable(reversed(lines), parse_sidecar_line), None)
    if not last:
        raise UsageError(f"{artifact} has no records in {artifact}{sidecar.SUFFIX}. Was it an artifact of a run?")
    journal = _journal_records(state, last.run_id)
    own = journal or _of_run(last.run_id, lines, parse_sidecar_line)
    report = _report(state, RunReport(last.run_id, calls=[] if journal else None), own)
    if finding.seal or report.verdict == APPROVED:
        report.verdict, report.reason = finding.judgement
    change = finding.seal.change if finding.seal else "none"
    report.artifacts = [SealedFile(artifact, finding.verdict, change, finding.sha256, finding.made_by_command)]
    report.remarks = finding.remarks
    report.timeline += map(LaterHalt, finding.later_halted_runs[-3:])
    return report


def pipelines(state: StateDir, name: str | None = None) -> list[Path]:
    """The journal's folders, or the one with this name."""
    folders = sorted(Path(state.journal).glob("*/"))
    if name and folders and name not in (known := [folder.name for folder in folders]):
        raise UsageError(f"the journal in {state.path} has no run of {name}. It has: {', '.join(known)}")
    return [folder for folder in folders if name in (None, folder.name)]


def readable(lines: Iterable[bytes], parse: Parser = parse_journal_line) -> Iterator[Record]:
    """The records of runs. A damaged line is left out."""
    for line in lines:
        try:
            if (record := parse(line)) and record.run_id:
                yield record
        except ValueError:
            continue


def _report(state: StateDir, report: RunReport, records: Sequence[Record]) -> RunReport:
    for record in records:
        report.add(record)
    locks = [record.lock for record in records if isinstance(record, Start) and record.lock]
    if not report.ended and any(is_locked(f"{state.locks}/{lock}") for lock in locks):
        report.verdict, report.reason = IN_PROGRESS, None
    elif not report.ended and not report.started:
        report.verdict, report.reason = NOT_STARTED, "no prompt has followed"
    if os.path.isfile(withheld := f"{state.withheld}/{os.path.basename(report.run_id)}"):
        report.withheld = withheld
    return report


def _newest_first(folder: Path) -> Iterator[Record]:
    for path in sorted(folder.glob("*.jsonl"), reverse=True):
        yield from readable(line for _, line in lines_backwards(str(path)))


def _journal_records(state: StateDir, run_id: str) -> list[Record]:
    """An ID begins with the day on which its run did, so earlier files are read only if the clock has jumped."""
    day = f"{run_id[:4]}-{run_id[4:6]}-{run_id[6:8]}"
    paths = sorted(Path(state.journal).glob("*/*.jsonl"), key=lambda path: (path.stem < day, path.stem))
    records: list[Record] = []
    for path in paths:
        if records and path.parent.name != records[0].pipeline:
            continue
        with reading(str(path)) as file:
            found = _of_run(run_id, file, parse_journal_line)
        if not found and any(isinstance(record, Seal) for record in records):
            break
        records += found
    return records


def _of_run(run_id: str, lines: Iterable[bytes], parse: Parser) -> list[Record]:
    wanted = dumps(run_id).encode()
    return [record for record in readable((line for line in lines if wanted in line), parse) if record.run_id == run_id]
