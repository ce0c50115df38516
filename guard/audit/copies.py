"""What a fork copied from another session."""

from collections import Counter
from itertools import chain

from guard.audit.session import Session
from guard.base.files import size_of


def drop_copies(sessions: list[Session]) -> None:
    """A response that several hold stays with the one that began first, as a fork begins later."""
    counted: set[int] = set()
    for session in sorted(_sharing_a_response(sessions), key=_seniority):
        for stretch in session.stretches:
            stretch.responses = list(set(stretch.responses) - counted)
            counted.update(stretch.responses)
        session.stretches = [stretch for stretch in session.stretches if stretch.responses]


def doubt_unseen_agents(sessions: list[Session]) -> None:
    """Except where another session has it: a fork copies the result that names a subagent, and not its transcript."""
    if doubtful := [session for session in sessions if session.unseen_agents]:
        seen = {key for session in sessions for key in session.seen_agents}
        for session in doubtful:
            session.findings += [finding for key, finding in session.unseen_agents.items() if key not in seen]


def _sharing_a_response(sessions: list[Session]) -> list[Session]:
    times = Counter(chain.from_iterable(stretch.responses for session in sessions for stretch in session.stretches))
    if len(times) == times.total():
        return []
    shared = {key for key, count in times.items() if count > 1}
    return [each for each in sessions if not all(shared.isdisjoint(stretch.responses) for stretch in each.stretches)]


def _seniority(session: Session) -> tuple[str, int, str]:
    """A copy that kept its first timestamp has more in it than the original."""
    return session.began, size_of(session.path), session.path
