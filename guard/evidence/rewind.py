"""Where a halted conversation must be cut, so that the next model never hands in the weak one's work."""

from __future__ import annotations

from guard.evidence.activity import Activity, descends

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.ledger import Ledger
    from guard.evidence.shapes import Origin
    from guard.policy.rules import Policy


class Rewind:
    def __init__(self, origin: Origin | None, forgotten: list[str], model: str | None, run_id: str) -> None:
        self.origin = origin  # the first response to drop; None if the fault descends from none, as in a forked command
        self.forgotten = forgotten  # calls that changed something, of which the next model would know nothing
        self.model = model  # the approved model that was switched from, if there was one
        self.run_id = run_id


def plan_rewind(ledger: Ledger, policy: Policy, activity: Activity) -> Rewind:
    origins = [response.origin for response in activity.kept if policy.refusal(response.model, response.agent)]
    if due := ledger.fault and ledger.fault["origin"]:  # a lost stream, whose response may have come after all
        origins.append(next((each.origin for each in activity.kept if descends(each, due["number"])), due))
    if not origins or None in origins:
        return Rewind(None, [], None, ledger.run_id)
    origin = min(filter(None, origins), key=lambda origin: origin["number"])
    # A subagent that was still at work has not reported what it did, wherever it was started.
    at_work = {response.agent_id for response in activity.kept if response.timestamp > origin["timestamp"]} - {None}
    forgotten = [call.label for call in activity.calls if descends(call, origin["number"]) or call.agent_id in at_work]
    served = [response.model for response in activity.responses if not response.agent_id]
    switched_from = [record["from"] for record in activity.records if record["event"] == "switch" and record["from"]]
    model = next((name for name in reversed(served + switched_from) if not policy.refusal(name)), None)
    return Rewind(origin, forgotten, model, ledger.run_id)
