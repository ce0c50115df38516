"""A session's conversations, put together: what counts, and what a rewind set aside."""

from msgspec import Struct

from guard.audit.conversation import Conversation, Report, Start
from guard.audit.stretches import Criteria, Stretch
from guard.client.folders import subagent_facts
from guard.client.transcript import NAMELESS
from guard.judge.verdict import BELOW_FLOOR, UNVERIFIED, Judgement
from guard.policy.rules import Policy

SessionFiles = tuple[str, list[str]]  # the main transcript, and those that exist of it and its subagents'


class Session(Struct):
    began: str
    path: str
    stretches: list[Stretch] = []
    discarded: dict[str, int] = {}
    advisors: list[str] = []
    findings: list[Judgement] = []
    damage: list[dict[str, str]] = []
    seen_agents: list[int] = []  # each by the key of the result that names it
    unseen_agents: dict[int, Judgement] = {}


def read_session(files: SessionFiles, criteria: Criteria, buffer: memoryview) -> Session:
    main, subagents = _read_conversations(files, criteria, buffer)
    session = Session("", main.path)
    for conversation, rewound in _rewound_places(main, subagents).items():
        conversation.finish()
        _add(session, conversation, rewound, criteria.policy)
        for report in conversation.reports:
            if report.agent_id not in subagents:
                session.unseen_agents[report.key] = _unseen(report, criteria.policy, report.start.place in rewound)
            elif report.start.place not in rewound:
                session.seen_agents.append(report.key)
    return session


def _add(session: Session, conversation: Conversation, rewound: set[int], policy: Policy) -> None:
    session.began = session.began or conversation.began
    session.advisors += conversation.advisors
    for stretch in conversation.stretches:
        if dropped := stretch.set_aside(rewound):
            model = policy.canonical(stretch.maker.model)
            session.discarded[model] = session.discarded.get(model, 0) + dropped
        if stretch.responses:
            session.stretches.append(stretch)
    if conversation.damage:
        session.damage.append({"path": conversation.path, "problem": conversation.damage})
    if conversation.has_nameless_response:
        session.findings.append(Judgement(UNVERIFIED, NAMELESS))
    if conversation.halt and 0 not in rewound:
        session.findings.append(conversation.halt)


def _read_conversations(
    files: SessionFiles, criteria: Criteria, buffer: memoryview
) -> tuple[Conversation, dict[str, Conversation]]:
    main_path, paths = files
    main, subagents = Conversation(main_path, criteria, is_subagent=False), {}
    for path in paths:
        conversation = main
        if path != main_path:
            agent, call_id = subagent_facts(path)
            conversation = Conversation(path, criteria, is_subagent=True, agent=agent)
            conversation.started_by = call_id
        conversation.read_file(buffer)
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
    if not subagents:
        return rewound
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
