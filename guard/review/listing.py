"""Every run in the journal, from its start and its seal alone."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from guard.base.files import is_locked, reading
from guard.judge.verdict import APPROVED, UNVERIFIED
from guard.records.state import StateDir
from guard.records.types import Seal, Start
from guard.review.report import DIED, IN_PROGRESS, Status
from guard.review.runs import pipelines, readable


class ListedRun(msgspec.Struct, gc=False):
    """The fields are the keys of `runs --json`."""

    run_id: str
    pipeline: str
    verdict: Status = UNVERIFIED
    reason: str | None = DIED
    recovered: bool = False
    started: str | None = None
    ended: str | None = None
    models: tuple[str, ...] = ()


def list_runs(state: StateDir, pipeline: str | None, since: str = "") -> list[ListedRun]:
    """Those that started or ended at the timestamp `since` or later, oldest first."""
    found: list[ListedRun] = []
    for folder in pipelines(state, pipeline):
        runs: dict[str, ListedRun] = {}
        for path in sorted(folder.glob("*.jsonl")):
            if path.stem >= since[:10]:
                _add_file(state, path, runs)
        found += (run for run in runs.values() if (run.ended or run.started or "") >= since)
    return sorted(found, key=lambda run: run.started or run.ended or "")


def _add_file(state: StateDir, path: Path, runs: dict[str, ListedRun]) -> None:
    with suppress(FileNotFoundError), reading(str(path)) as file:  # a run may have pruned it
        # A run writes its seal before it lets go of its lock, so the file is read on after each look at the locks.
        while unsealed := _add_lines(file, runs):
            for start in unsealed:
                if start.lock and is_locked(f"{state.locks}/{start.lock}"):
                    runs[start.run_id].verdict, runs[start.run_id].reason = IN_PROGRESS, None


def _add_lines(lines: Iterable[bytes], runs: dict[str, ListedRun]) -> list[Start]:
    """Returns the starts among them that have no seal."""
    starts = []
    for record in readable(line for line in lines if b'"start"' in line or b'"seal"' in line):
        if isinstance(record, Start | Seal):
            run = runs.setdefault(record.run_id, ListedRun(record.run_id, record.pipeline))
            if isinstance(record, Start):
                run.started = record.timestamp
                starts.append(record)
            else:
                run.verdict, run.reason, run.ended = record.verdict, record.reason, record.timestamp
                run.recovered = record.verdict == APPROVED and bool(record.discarded)
                run.models = tuple({each.model: None for each in record.responses})
    return [start for start in starts if not runs[start.run_id].ended]
