"""Which of the changed artifacts are this run's work."""

from __future__ import annotations

import os

from guard.evidence import artifacts
from guard.evidence.rivals import Rival, rivals_of
from guard.records import sidecar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.activity import Activity
    from guard.evidence.ledger import Ledger
    from guard.records.journal import Record

CONTESTED = "a run that overlapped this one may have changed the file"
_NO_CALL = "the file changed, but no call of this run could have done it"


class Change:
    def __init__(self, path: str, before: str | None, after: str | None) -> None:
        self.path = path
        self.before = before
        self.after = after
        self.kind = "none"
        self.tainted = False
        self.exact = False  # the file holds just what the run's own Write left
        self.doubt: str | None = None  # why the run's verdict can't be the file's

    def claim(self, *, whole: bool, tainted: bool, doubt: str | None = None) -> None:
        if self.after is None:
            self.kind = "deleted"
        else:
            self.kind = "created" if self.before is None else "rewritten" if whole else "edited"
        self.tainted, self.doubt = tainted, doubt


def changes(ledger: Ledger, activity: Activity, *, calls_unjudged: bool) -> list[Change]:
    """One for each literal artifact, and for each file of a glob that the run changed."""
    before = artifacts.at_start(ledger)
    after = artifacts.look(ledger, before)
    found = []
    rivals = None
    for path in sorted({*before, *after, *ledger.literals}):
        change = Change(path, before.get(path, ((), None))[1], after.get(path, ((), None))[1])
        if change.before != change.after or (change.after and os.path.realpath(path) in activity.written):
            rivals = rivals_of(ledger) if rivals is None else rivals
            _attribute(change, ledger, activity, rivals, calls_unjudged)
        # A deleted file is sealed only to close the story that its sidecar tells.
        if path in ledger.literals or (change.kind != "none" and (change.after or sidecar.read(path))):
            found.append(change)
    return found


def _attribute(change: Change, ledger: Ledger, mine: Activity, rivals: list[Rival], calls_unjudged: bool) -> None:
    path, literal = os.path.realpath(change.path), change.path in ledger.literals
    whole, tainted = path in mine.rewritten, calls_unjudged or mine.weakly_touched(path)
    named, change.exact = mine.names(path), whole and _left_as_is(mine, path, change)
    able = named or mine.may_change_any_file() or calls_unjudged or (literal and ledger.has_own_writers)
    suspects = [rival for rival in rivals if rival.may_have_changed(change.path)]
    meanwhile = _written_meanwhile(ledger, change.path)
    # Runs under another state folder show only in the sidecar.
    strangers = {record.get("run_id") for record in meanwhile} - {rival.run_id for rival in rivals}
    strangers = strangers if any(record.get("event") == "start" for record in meanwhile) else set()
    if not suspects and not strangers:
        if able or literal:
            change.claim(whole=whole, tainted=tainted, doubt=None if able else _NO_CALL)
        return
    shared = strangers or any(rival.activity.names(path) or rival.activity.weakly_touched(path) for rival in suspects)
    if _left_as_is(mine, path, change) and (whole or not shared):
        change.claim(whole=whole, tainted=tainted)
        return
    theirs = any(_left_as_is(rival.activity, path, change) for rival in suspects) or any(
        record.get("change", "none") != "none" and record.get("sha256_after") == change.after for record in meanwhile
    )
    if not able or theirs or (not named and any(rival.activity.names(path) for rival in suspects)):
        change.doubt = CONTESTED if named or (able and not theirs) else None
    else:
        weak = tainted or bool(strangers) or any(rival.activity.weakly_touched(path) for rival in suspects)
        change.claim(whole=False, tainted=weak, doubt=CONTESTED)


def _left_as_is(activity: Activity, path: str, change: Change) -> bool:
    """Whether the file holds exactly what this run's last Write or Edit left."""
    return change.after is not None and activity.written.get(path) == change.after


def _written_meanwhile(ledger: Ledger, path: str) -> list[Record]:
    """Other runs' records in the sidecar since this run began."""
    try:
        records = filter(None, sidecar.read(path))
    except OSError:
        return []  # the seal reports it, if the file turns out to be this run's
    since = ledger.started_at or ""
    return [
        record for record in records if record.get("run_id") != ledger.run_id and str(record.get("timestamp")) > since
    ]
