"""Each session's verdict, with every response counted once."""

from collections.abc import Sequence
from functools import cache, partial

from msgspec import Struct

from guard.audit.copies import doubt_unseen_agents, drop_copies
from guard.audit.session import Session
from guard.audit.stretches import Stretch
from guard.judge.judging import Evidence, judge
from guard.judge.verdict import APPROVED, UNVERIFIED, Judgement, Verdict
from guard.policy.remedies import remedy
from guard.policy.rules import Maker, Policy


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
    began: str
    verdict: Verdict
    reason: str | None
    responses: dict[str, int]
    discarded: dict[str, int]
    advisors: Sequence[str]
    downgrades: list[Downgrade]
    findings: Sequence[str]
    damage: Sequence[dict[str, str]]


def judge_sessions(sessions: list[Session], policy: Policy) -> list[SessionReport]:
    """A session that holds nothing of its own is left out."""
    drop_copies(sessions)
    doubt_unseen_agents(sessions)
    report = _Reporter(policy).report
    return [report(each) for each in sessions if each.stretches or each.findings or each.damage]


class _Reporter:
    """It remembers the policy's answers, as thousands of sessions have the same evidence."""

    def __init__(self, policy: Policy) -> None:
        self._canonical, self._recorded = cache(policy.canonical), cache(policy.recorded)
        self._remedy = cache(partial(remedy, policy))
        self._judge = cache(lambda makers, calls, findings: judge(policy, Evidence(makers, calls, list(findings))))

    def report(self, session: Session) -> SessionReport:
        responses: dict[str, int] = {}
        downgrades, found = [], None
        for stretch in session.stretches:
            model = self._canonical(stretch.maker.model)
            responses[model] = responses.get(model, 0) + len(stretch.responses)
            found = self._judge((stretch.maker,), _calls_of([stretch]) if stretch.calls else (), ())
            if found.verdict != APPROVED:
                downgrades.append(self._downgrade(stretch, found))
        if found is None or len(session.stretches) > 1 or session.findings or session.damage:
            found = self._judge_whole(session)  # otherwise that one stretch is all its evidence
        return SessionReport(
            session.path.rpartition("/")[2].removesuffix(".jsonl"),
            session.path,
            session.began,
            *found,
            responses,
            session.discarded,
            session.advisors and sorted(set(map(self._recorded, session.advisors))),
            downgrades,
            list({str(finding.reason): None for finding in session.findings}) if session.findings else (),
            session.damage,
        )

    def _judge_whole(self, session: Session) -> Judgement:
        makers = dict.fromkeys(stretch.maker for stretch in session.stretches)
        damage = (Judgement(UNVERIFIED, each["problem"]) for each in session.damage)
        return self._judge(tuple(makers), _calls_of(session.stretches), (*session.findings, *damage))

    def _downgrade(self, stretch: Stretch, found: Judgement) -> Downgrade:
        return Downgrade(
            stretch.timestamp,
            stretch.before and self._recorded(stretch.before),
            self._recorded(stretch.maker.model),
            stretch.maker.effort,
            stretch.cause,
            stretch.maker.agent,
            f"{found.reason}{self._remedy(stretch.maker)}",
            len(stretch.responses),
            files=list({file: None for _, file in stretch.calls if file}),
            other_calls={tool: times for (tool, file), times in stretch.calls.items() if not file},
        )


def _calls_of(stretches: list[Stretch]) -> tuple[tuple[str, Maker], ...]:
    return tuple({(tool, stretch.maker): None for stretch in stretches for tool, _ in stretch.calls})
