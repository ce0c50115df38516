"""The end of a run: bind its verdict and its models to each artifact's SHA-256."""

from __future__ import annotations

import os
from collections import Counter

from guard.base.codec import digest_bytes
from guard.base.errors import describe_for_record
from guard.base.files import lock, replace_file
from guard.evidence.activity import Activity, Response
from guard.evidence.artifacts import contents, twins
from guard.evidence.authorship import NO_CALL, Change, changes
from guard.evidence.halts import review_history
from guard.evidence.rivals import hand_over
from guard.records import journal, sidecar
from guard.records.verdict import APPROVED, FAILED, UNVERIFIED, Judgement, worst

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.ledger import Ledger
    from guard.policy.rules import Policy


class Output:
    """What `--output` is to write."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        self.content = content


class Seal(Judgement):
    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self._ledger = ledger
        self._policy = policy
        self.activity = Activity(ledger.folder)
        self.doubts: list[str] = []  # about single files, where the run itself is not in doubt
        self.untouched: list[str] = []  # literal artifacts, which keep the verdict that they had

    def shown(self, path: str) -> str:
        """Never absolute."""
        return (
            path.removeprefix(self._ledger.cwd + "/")
            if path.startswith(self._ledger.cwd + "/")
            else os.path.basename(path)
        )

    def fields(self) -> dict[str, object]:
        policy, ledger = self._policy, self._ledger
        agents = {name: rule | {"floor": self._recorded(rule["floor"])} for name, rule in policy.agents.items()}
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "floor": self._recorded(policy.floor),
            "exceptions": {
                "allow": self._recorded(policy.allow),
                "deny": self._recorded(policy.deny),
                "agents": agents,
            },
            "mode": policy.mode,
            "responses": self._tally(self.activity.kept),
            "discarded": self._tally([response for response in self.activity.responses if response.discarded]),
            "earlier_below_floor": ledger.earlier_weak or {},
            "client_version": ledger.client_version,
            # A hook may outlive a killed client, whose run the exporter then counts as dead.
            "amends": ledger.sealed or (None if ledger.is_alive else UNVERIFIED),
        }

    def _recorded(self, names: list[str]) -> list[str]:
        return [self._policy.recorded(name) for name in names]

    def _tally(self, responses: list[Response]) -> list[dict[str, object]]:
        policy = self._policy
        return [
            {"model": policy.recorded(model), "agent": agent, "count": count, "met": not policy.refusal(model, agent)}
            for (model, agent), count in Counter((response.model, response.agent) for response in responses).items()
        ]


def seal(
    ledger: Ledger, policy: Policy, failure: str | None = None, output: Output | None = None, *, unguarded: bool = False
) -> Seal:
    """Call after a scan. `failure` says how the client failed, and `unguarded` that it ran without the hooks."""
    if not ledger.history_is_clean and ledger.earlier_weak is None:
        review_history(ledger, policy)
    ledger.flush()
    result = Seal(ledger, policy)
    if ledger.fault:
        result.lower(ledger.fault["verdict"], ledger.fault["reason"])
    if failure or not ledger.seen:
        result.lower(FAILED, failure or "no response arrived")
    mutex = lock(ledger.state.active + "/.seal")
    try:
        unjudged = unguarded or (not ledger.enforcing and result.verdict == UNVERIFIED)
        found = changes(ledger, result.activity, calls_unjudged=unjudged)
        _weigh_literals(result, ledger, found, output)
        if output and (result.verdict == APPROVED or not (ledger.enforcing or failure)):
            _deliver(result, ledger, output, next(change for change in found if change.path == output.path))
        result.untouched = [result.shown(each.path) for each in found if each.kind == "none" and each.after]
        summaries = [_seal_artifact(result, ledger, change) for change in found]
        ledger.sealed_contents = "" if ledger.wrapped else contents(ledger)
        ledger.flush()
        hand_over(ledger)  # first, as nothing does it for a run that is sealed
        _seal_journal(result, ledger, policy, summaries)
    finally:
        os.close(mutex)
    return result


def _weigh_literals(result: Seal, ledger: Ledger, found: list[Change], output: Output | None) -> None:
    made = {change.path for change in found if change.after}
    for change in found:
        if change.path not in ledger.literals or (output and change.path == output.path):
            continue
        if change.doubt and change.doubt != NO_CALL:
            result.lower(UNVERIFIED, f"{result.shown(change.path)}: {change.doubt}")
        elif change.after is None and not made & twins(ledger, change.path):
            result.lower(FAILED, f"the artifact {result.shown(change.path)} does not exist")


def _deliver(result: Seal, ledger: Ledger, output: Output, change: Change) -> None:
    try:
        sidecar.append(output.path, [])  # no file is replaced that can't be sealed
        replace_file(os.path.realpath(output.path), output.content, sync=True)
    except OSError as error:
        ledger.record("error", component="seal", reason=describe_for_record(error))
        result.lower(FAILED, f"{result.shown(output.path)} could not be written: {describe_for_record(error)}")
        return
    change.after, change.exact, change.sources = digest_bytes(output.content), True, []
    change.claim(whole=True, tainted=result.verdict != APPROVED)
    ledger.note("wrote", path=os.path.realpath(output.path), sha256=change.after, whole=True)


def _seal_artifact(result: Seal, ledger: Ledger, change: Change) -> dict[str, object]:
    fields = result.fields()
    if change.doubt and change.kind != "none" and worst(result.verdict, UNVERIFIED) != result.verdict:
        fields |= {"verdict": UNVERIFIED, "reason": change.doubt}
        result.doubts.append(f"{result.shown(change.path)} is unverified: {change.doubt}")
    fields |= {"sha256_before": change.before, "sha256_after": change.after}
    fields |= {"change": change.kind, "tainted": change.tainted, "exact": change.exact}
    fields |= {"sources": change.sources} if change.sources else {}
    try:
        # A glob's file has none of the run's records yet, and the agent may have deleted a literal's sidecar.
        present = [record for record in sidecar.read(change.path) if record and record.get("run_id") == ledger.run_id]
        records = [record for record in result.activity.records if record not in present]
        records.append(journal.new_record("seal", ledger.run_id, ledger.pipeline, **fields))
        sidecar.append(change.path, records, sync=True)
        ledger.held_starts.pop(change.path, None)
    except OSError as error:
        reason = f"the sidecar of {result.shown(change.path)} could not be written: {describe_for_record(error)}"
        ledger.literals = [path for path in ledger.literals if path != change.path]
        ledger.record("error", component="seal", reason=reason)
        result.lower(UNVERIFIED, reason)
        fields["verdict"] = UNVERIFIED
    file = result.shown(change.path)
    return {"file": file, "verdict": fields["verdict"], "change": change.kind, "sha256": change.after}


def _seal_journal(result: Seal, ledger: Ledger, policy: Policy, artifacts: list[dict[str, object]]) -> None:
    total = Counter(policy.canonical(response.model) for response in result.activity.responses)
    ledger.record("usage", responses=dict(total - Counter(ledger.counted)))
    ledger.record("seal", **result.fields(), artifacts=artifacts)
    ledger.counted, ledger.sealed, ledger.changed_since_seal = dict(total), result.verdict, False
    ledger.flush(sync=True)
