"""Which of the sessions on disk went below a floor."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from guard.base.clock import timestamp
from guard.base.errors import UsageError
from guard.client.folders import subagent_transcripts
from guard.policy.rules import Policy
from guard.records.sidecar import is_sidecar
from guard.records.verdict import APPROVED, BELOW_FLOOR, UNVERIFIED
from guard.review.stretches import Stretch, Summary, summarise

_WORTH_A_PROCESS = 8 << 20  # bytes
_MOST_PROCESSES = 6
_IDS_AT_ONCE = 400_000


@dataclass
class Downgrade:
    timestamp: str
    before: str | None
    model: str
    cause: str
    agent: str | None
    reason: str | None
    responses: int
    files: list[str]
    other_calls: dict[str, int]


@dataclass
class SessionReport:
    session: str
    path: str
    verdict: str = APPROVED
    responses: Counter[str] = field(default_factory=Counter)
    downgrades: list[Downgrade] = field(default_factory=list)
    damage: list[dict[str, str]] = field(default_factory=list)


def find_transcripts(paths: Sequence[str], since: datetime | None) -> dict[str, int]:
    """Each with its size. What can't be looked at stays in, to be reported."""
    found = {}
    for path in dict.fromkeys(each for root in paths for each in _transcripts_under(os.path.realpath(root))):
        facts = os.stat(path) if os.path.isfile(path) else None
        if not (facts and since and facts.st_mtime < since.timestamp()):
            found[path] = facts.st_size if facts else 0
    return found


def _transcripts_under(path: str) -> Iterator[str]:
    if not os.path.exists(path):
        raise UsageError(f"there is no file or folder {path}.")
    if not os.path.isdir(path):
        yield from (path, *subagent_transcripts(path).values())
        return
    unreadable: list[OSError] = []
    for folder, _, names in os.walk(path, onerror=unreadable.append):
        for name in names:
            is_journal = "/subagents/" in folder + "/" and not name.startswith("agent-")
            if name.endswith(".jsonl") and not is_sidecar(name) and not is_journal:
                yield f"{folder}/{name}"
    yield from (error.filename for error in unreadable)


def read_transcripts(sizes: dict[str, int], policy: Policy, since: datetime | None) -> Iterator[Summary]:
    """The workers are running by the time that this returns, so the caller is free to start threads."""
    read = partial(summarise, policy=policy, since=timestamp(since.timestamp()) if since else "")
    workers = min(os.cpu_count() or 1, _MOST_PROCESSES, len(sizes), sum(sizes.values()) // _WORTH_A_PROCESS)
    if workers < 2:
        return map(read, sizes)
    import multiprocessing  # slow to import, for a small audit
    from concurrent.futures import ProcessPoolExecutor

    # Forked, so that `hash` gives the same in all of them.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))
    summaries = pool.map(read, sizes, chunksize=max(1, len(sizes) // (workers * 32)))
    pool.shutdown(wait=False)
    return summaries


def judge_sessions(summaries: list[Summary], policy: Policy) -> list[SessionReport]:
    """A response that several transcripts hold belongs to the one that began first: a fork begins later."""
    summaries = sorted(summaries, key=lambda each: (each.began, each.size, each.path))
    _count_once([stretch for summary in summaries for stretch in summary.stretches])
    sessions: dict[str, SessionReport] = {}
    for summary in summaries:
        main = summary.path.rpartition("/subagents/")[0] or summary.path.removesuffix(".jsonl")
        session = sessions.setdefault(main, SessionReport(os.path.basename(main), main + ".jsonl"))
        if summary.damage:
            session.damage.append({"path": summary.path, "problem": summary.damage})
        for stretch in (stretch for stretch in summary.stretches if stretch.new_responses):
            session.responses[policy.canonical(stretch.model)] += stretch.new_responses
            session.downgrades += [_downgrade(stretch, policy)] if stretch.refusal or stretch.calls else []
        session.verdict = BELOW_FLOOR if session.downgrades else UNVERIFIED if session.damage else APPROVED
    return [session for session in sessions.values() if session.responses or session.damage]


def _count_once(stretches: list[Stretch]) -> None:
    """In several passes if need be, each over its share of the IDs, which bounds the memory."""
    passes = sum(len(stretch.responses) for stretch in stretches) // _IDS_AT_ONCE + 1
    for share in range(passes):
        seen: set[int] = set()
        for stretch in stretches:
            known = len(seen)
            seen.update(
                stretch.responses if passes == 1 else (one for one in stretch.responses if one % passes == share)
            )
            stretch.new_responses += len(seen) - known


def _downgrade(stretch: Stretch, policy: Policy) -> Downgrade:
    return Downgrade(
        stretch.timestamp,
        stretch.before and policy.recorded(stretch.before),
        policy.recorded(stretch.model),
        stretch.cause,
        stretch.agent,
        stretch.refusal + policy.remedy(stretch.model, stretch.agent) if stretch.refusal else stretch.calls[0].refusal,
        stretch.new_responses,
        files=list(dict.fromkeys(call.file for call in stretch.calls if call.file)),
        other_calls=dict(Counter(call.tool for call in stretch.calls if not call.file)),
    )
