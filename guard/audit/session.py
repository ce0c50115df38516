"""A session's conversations, put together: what counts, and what a rewind set aside."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from guard.audit.conversation import Conversation, Report, Start
from guard.audit.stretches import Criteria, Stretch
from guard.client.folders import subagent_facts
from guard.client.transcript import NAMELESS
from guard.judge.verdict import BELOW_FLOOR, UNVERIFIED, Judgement
from guard.policy.rules import Policy


class SessionFiles(NamedTuple):
    main: str
    paths: list[str]  # those that exist, with its subagents'
    size: int


@dataclass
class Session:
    files: SessionFiles
    began: str = ""
    stretches: list[Stretch] = field(default_factory=list)
    discarded: Counter[str] = field(default_factory=Counter)
    advisors: set[str] = field(default_factory=set)
    findings: list[Judgement] = field(default_factory=list)
    damage: list[dict[str, str]] = field(default_factory=list)
    # By the key of the result that names it. A fork copies that result, and not the subagent's transcript.
    seen_agents: set[int] = field(default_factory=set)
    unseen_agents: dict[int, Judgement] = field(default_factory=dict)


def read_session(files: SessionFiles, criteria: Criteria) -> Session:
    main, subagents = _read_conversations(files, criteria)
    conversations = [main, *subagents.values()]
    session = Session(files, next((each.began for each in conversations if each.began), ""))
    rewound = _rewound_places(main, subagents)
    for conversation in conversations:
        conversation.finish()
        places = rewound[conversation]
        for stretch in conversation.stretches:
            if dropped := stretch.set_aside(places):
                session.discarded[criteria.policy.canonical(stretch.maker.model)] += dropped
        session.stretches += conversation.stretches
        session.advisors |= conversation.advisors
        if conversation.damage:
            session.damage.append({"path": conversation.path, "problem": conversation.damage})
        if conversation.has_nameless_response:
            session.findings.append(Judgement(UNVERIFIED, NAMELESS))
        if conversation.halt and 0 not in places:
            session.findings.append(conversation.halt)
        for report in conversation.reports:
            if report.agent_id not in subagents:
                session.unseen_agents[report.key] = _unseen(report, criteria.policy, report.start.place in places)
            elif report.start.place not in places:
                session.seen_agents.add(report.key)
    return session


def _read_conversations(files: SessionFiles, criteria: Criteria) -> tuple[Conversation, dict[str, Conversation]]:
    main, subagents = Conversation(files.main, criteria, is_subagent=False), {}
    for path in files.paths:
        conversation = main
        if path != files.main:
            agent, call_id = subagent_facts(path)
            conversation = Conversation(path, criteria, is_subagent=True, agent=agent)
            conversation.started_by = call_id
        conversation.read_file()
        if conversation is not main and (conversation.place >= 0 or conversation.damage):
            agent_id = path.rpartition("/agent-")[2].removesuffix(".jsonl")
            subagents[path if agent_id in subagents else agent_id] = conversation
    for parent in (parents := [main, *subagents.values()]):
        for agent_id, copy in parent.copied.items():
            if copy.stretches and subagents.setdefault(agent_id, copy) is copy:
                parents.append(copy)
    return main, subagents


def _rewound_places(main: Conversation, subagents: dict[str, Conversation]) -> dict[Conversation, set[int]]:
    """A subagent goes with the lines that started it. Parents began first, so they are settled first."""
    rewound = {main: main.branches.rewound(main.last_response)}
    starts: dict[str | None, list[tuple[Conversation, Start]]] = {}  # by the ID of a call or of a subagent
    for parent in (main, *subagents.values()):
        for start in parent.starts:
            starts.setdefault(start.call, []).append((parent, start))
        for report in parent.reports:
            starts.setdefault(report.agent_id, []).append((parent, report.start))
    for agent_id, child in sorted(subagents.items(), key=lambda each: each[1].began):
        origins = starts.get(agent_id) or starts.get(child.started_by or agent_id)
        if not origins and not child.started_by:
            # A prompt that forks may be stamped just after its subagent's first line, but not after a response.
            answered = child.stretches[0].timestamp if child.stretches else child.began
            origins = [(main, start) for start in main.starts if start.timestamp <= answered][-1:]
            if origins and not origins[0][1].call and child.stretches:
                # The prompt was a skill that forks. This is its answer, so no agent's own floor applies.
                child.stretches[-1].maker = child.stretches[-1].maker._replace(agent=None)
        dropped = origins and all(start.place in rewound.get(parent, ()) for parent, start in origins)
        rewound[child] = set(range(child.place + 1)) if dropped else set()
    return rewound


def _unseen(report: Report, policy: Policy, is_rewound: bool) -> Judgement:
    """The model that it was started on is enough to refuse, never to approve. Rewound, it may still have acted."""
    missing = f"the subagent {report.agent_id} has no transcript"
    refusal = not is_rewound and report.model and policy.refusal_of_request(report.model, report.start.agent_type)
    return Judgement(BELOW_FLOOR, f"{missing}, and {refusal}") if refusal else Judgement(UNVERIFIED, missing)
