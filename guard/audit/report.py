"""Each session's verdict, with every response counted once."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

from msgspec import Struct

from guard.audit.session import Session
from guard.audit.stretches import Stretch
from guard.judge.judging import Evidence, judge
from guard.judge.verdict import APPROVED, UNVERIFIED, Judgement, Verdict
from guard.policy.remedies import remedy
from guard.policy.rules import Policy

_IDS_AT_ONCE = 400_000

Judge = Callable[[list[Stretch], list[Judgement]], Judgement]


class Downgrade(Struct):
    timestamp: str
    before: str | None
    model: str
    effort: str | None
    cause: str
    agent: str | None
    reason: str
    responses: int
    files: list[str]
    other_calls: dict[str, int]


class SessionReport(Struct):
    session: str
    path: str
    verdict: Verdict
    reason: str | None
    responses: Counter[str]
    discarded: Counter[str]
    advisors: list[str]
    downgrades: list[Downgrade]
    findings: list[str]
    damage: list[dict[str, str]]


def judge_sessions(sessions: list[Session], policy: Policy) -> Iterator[SessionReport]:
    """A response that several sessions hold belongs to the one that began first: a fork begins later."""
    sessions = sorted(sessions, key=lambda each: (each.began, each.files.size, each.files.main))
    counts = iter(_count_once([stretch for session in sessions for stretch in session.stretches]))
    seen_agents = {key for session in sessions for key in session.seen_agents}
    judge_stretches = _remembering_judge(policy)
    for session in sessions:
        own = [(stretch, count) for stretch in session.stretches if (count := next(counts))]
        session.findings += [finding for key, finding in session.unseen_agents.items() if key not in seen_agents]
        if own or session.findings or session.damage:
            yield _report(session, own, policy, judge_stretches)


def _remembering_judge(policy: Policy) -> Judge:
    """Thousands of sessions have the same evidence."""
    judge_once = cache(lambda makers, calls, findings: judge(policy, Evidence(makers, calls, list(findings))))

    def judge_stretches(stretches: list[Stretch], findings: list[Judgement]) -> Judgement:
        makers = dict.fromkeys(stretch.maker for stretch in stretches)
        calls = dict.fromkeys((call.tool, stretch.maker) for stretch in stretches for call in stretch.calls)
        return judge_once(tuple(makers), tuple(calls), tuple(findings))

    return judge_stretches


def _count_once(stretches: list[Stretch]) -> list[int]:
    """How many responses of each no earlier one holds. Several passes, each over a share of the IDs, bound memory."""
    counts = [0] * len(stretches)
    passes = sum(len(stretch.responses) for stretch in stretches) // _IDS_AT_ONCE + 1
    for share in range(passes):
        seen: set[int] = set()
        for index, stretch in enumerate(stretches):
            known = len(seen)
            seen.update(
                stretch.responses if passes == 1 else [key for key in stretch.responses if key % passes == share]
            )
            counts[index] += len(seen) - known
    return counts


def _report(session: Session, own: list[tuple[Stretch, int]], policy: Policy, judged: Judge) -> SessionReport:
    responses: Counter[str] = Counter()
    downgrades = []
    for stretch, count in own:
        responses[policy.canonical(stretch.maker.model)] += count
        if (found := judged([stretch], [])).verdict != APPROVED:
            downgrades.append(_downgrade(stretch, count, found, policy))
    damage = [Judgement(UNVERIFIED, each["problem"]) for each in session.damage]
    return SessionReport(
        os.path.basename(session.files.main).removesuffix(".jsonl"),
        session.files.main,
        *judged([stretch for stretch, _ in own], session.findings + damage),
        responses,
        session.discarded,
        sorted(map(policy.recorded, session.advisors)),
        downgrades,
        list(dict.fromkeys(str(finding.reason) for finding in session.findings)),
        session.damage,
    )


def _downgrade(stretch: Stretch, responses: int, found: Judgement, policy: Policy) -> Downgrade:
    return Downgrade(
        stretch.timestamp,
        stretch.before and policy.recorded(stretch.before),
        policy.recorded(stretch.maker.model),
        stretch.maker.effort,
        stretch.cause,
        stretch.maker.agent,
        f"{found.reason}{remedy(policy, stretch.maker)}",
        responses,
        files=list(dict.fromkeys(call.file for call in stretch.calls if call.file)),
        other_calls={call.tool: times for call, times in stretch.calls.items() if not call.file},
    )
