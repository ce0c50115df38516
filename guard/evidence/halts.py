"""Marks that keep a halted conversation halted until it is rewound. They go by line, so they hold for a fork too."""

from __future__ import annotations

import os

from guard.base.codec import dumps, object_in
from guard.base.errors import EvidenceError
from guard.base.files import read_bytes, replace_file
from guard.client.folders import find_transcript
from guard.client.history import branch
from guard.client.transcript import Entry, Listener, Reader, text_of
from guard.evidence.activity import Activity
from guard.evidence.rewind import Rewind, plan_rewind
from guard.records.verdict import BELOW_FLOOR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from guard.evidence.ledger import Ledger
    from guard.policy.rules import Policy
    from guard.records.state import StateDir


def mark_halted(ledger: Ledger, policy: Policy, earlier_line: str | None) -> None:
    ledger.flush()
    ledger.history_is_clean, ledger.has_halted = False, True
    activity = Activity(ledger.folder)
    rewind = plan_rewind(ledger, policy, activity)
    mark = {"rewind": vars(rewind), "weak": ledger.weak(policy)}
    agents = {response.agent_id for response in activity.kept if policy.refusal(response.model, response.agent)}
    for key in filter(None, (rewind.origin["uuid"] if rewind.origin else ledger.prompt_id, earlier_line, *agents)):
        replace_file(ledger.state.halt_mark(key), dumps(mark).encode())


def pending_rewind(state: StateDir, policy: Policy, lines: Iterable[Entry]) -> Rewind | None:
    """The earliest halt on a branch, unless the policy has come to admit its models, as with a line under [names]."""
    marks = {f"{state.halted}/{name}" for name in os.listdir(state.halted)}
    keys = (key for line in lines for key in (text_of(line, "uuid"), text_of(line, "promptId")) if key)
    found = [path for path in map(state.halt_mark, keys) if path in marks] if marks else []
    for path in reversed(found):
        mark = object_in(read_bytes(path))
        if mark is None:
            raise EvidenceError("the conversation was halted, and the note of where to rewind it is damaged")
        if any(policy.refusal(model, agent) for agent, model in mark["weak"]):
            return Rewind(**mark["rewind"])
    return None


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
    ids = [{key: line.get(key) for key in ("uuid", "promptId")} for line in map(weak.count, lines)]
    rewind = pending_rewind(ledger.state, policy, ids)
    ledger.earlier_weak = {model: len(ids) for model, ids in weak.ids.items()}
    ledger.history_is_clean = not (rewind or weak.ids or ledger.fault or ledger.has_halted)
    if rewind and ledger.enforcing:
        ledger.condemn(
            BELOW_FLOOR,
            f"this conversation still holds the weak response that halted run {rewind.run_id}. "
            "Rewind it to before that response, or start a new one",
        )
