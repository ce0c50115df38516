"""Where a halted conversation must be cut, so that the next model never hands in the weak one's work."""

from __future__ import annotations

import os

from guard.base.codec import digest, dumps, object_in
from guard.base.errors import EvidenceError
from guard.base.files import read_bytes, replace_file
from guard.client.folders import find_transcript
from guard.client.history import branch
from guard.client.transcript import Listener, Reader
from guard.evidence.activity import Activity, descends
from guard.records.verdict import BELOW_FLOOR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from guard.client.transcript import Entry
    from guard.evidence.ledger import Ledger, Origin
    from guard.policy.rules import Policy
    from guard.records.state import StateDir


class Rewind:
    def __init__(self, origin: Origin, forgotten: list[str], model: str | None, run_id: str) -> None:
        self.origin = origin  # the first response to drop
        self.forgotten = forgotten  # calls that changed something, of which the next model would know nothing
        self.model = model  # the approved model that was switched from, if there was one
        self.run_id = run_id


def plan_rewind(ledger: Ledger, policy: Policy, activity: Activity) -> Rewind | None:
    """None if the fault can't be tied to a response of the main conversation."""
    origins = [response.origin for response in activity.kept if policy.refusal(response.model, response.agent)]
    if due := ledger.fault and ledger.fault["origin"]:  # a lost stream, whose response may have come after all
        origins.append(next((each.origin for each in activity.kept if descends(each, due["number"])), due))
    if not origins or None in origins:
        return None
    origin = min(filter(None, origins), key=lambda origin: origin["number"])
    # A subagent that was still at work has not reported what it did, wherever it was started.
    at_work = {response.agent_id for response in activity.kept if response.timestamp > origin["timestamp"]} - {None}
    forgotten = [call.label for call in activity.calls if descends(call, origin["number"]) or call.agent_id in at_work]
    served = [response.model for response in activity.responses if not response.agent_id]
    switched_from = [record["from"] for record in activity.records if record["event"] == "switch" and record["from"]]
    model = next((name for name in reversed(served + switched_from) if not policy.refusal(name)), None)
    return Rewind(origin, forgotten, model, ledger.run_id)


def mark_halted(ledger: Ledger, policy: Policy) -> None:
    ledger.flush()
    ledger.history_is_clean = False
    rewind = plan_rewind(ledger, policy, Activity(ledger.folder))
    if rewind and rewind.origin["uuid"]:
        replace_file(f"{ledger.state.halted}/{digest(rewind.origin['uuid'])}", dumps(vars(rewind)).encode())


def pending_rewind(state: StateDir, lines: Iterable[Entry]) -> Rewind | None:
    """The earliest halt on a branch. Marks go by line, not by session, so that they hold for a fork too."""
    marks = set(os.listdir(state.halted))
    found = [mark for line in lines if (mark := digest(str(line.get("uuid")))) in marks] if marks else []
    if not found:
        return None
    values = object_in(read_bytes(f"{state.halted}/{found[-1]}"))
    if values is None:
        raise EvidenceError("the conversation was halted, and the note of where to rewind it is damaged")
    return Rewind(**values)


class _WeakResponses(Listener):
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.ids: dict[str, set[str]] = {}

    def response(self, entry: Entry, response_id: str, model: str, handed_over_by: str | None) -> None:
        if self.policy.refusal(model):
            self.ids.setdefault(self.policy.recorded(model), set()).add(response_id)

    def count(self, entry: Entry) -> Entry:
        try:
            Reader().read(entry, self)
        except EvidenceError:
            pass  # earlier turns don't count against this run
        return entry


def review_history(ledger: Ledger, policy: Policy) -> None:
    """Note the weak turns that this run continues from, and halt if one of them halted an earlier run."""
    first, weak = ledger.first, _WeakResponses(policy)
    path = first and find_transcript(first["session"], ledger.sessions[first["session"]]["path"])
    lines = branch(path, first["parent"]) if first and path and first["parent"] else iter(())
    rewind = pending_rewind(ledger.state, [{"uuid": weak.count(line).get("uuid")} for line in lines])
    ledger.earlier_weak = {model: len(ids) for model, ids in weak.ids.items()}
    ledger.history_is_clean = not (rewind or weak.ids or ledger.fault or os.listdir(ledger.state.halted))
    if rewind and ledger.enforcing:
        ledger.condemn(
            BELOW_FLOOR,
            f"this conversation still holds the weak response that halted run {rewind.run_id}. "
            "Rewind it to before that response, or start a new one",
        )
