"""Which of the changed artifacts are this run's work."""

from __future__ import annotations

import os
from functools import cached_property

from guard.evidence import artifacts
from guard.evidence.lineage import Lineage
from guard.evidence.rivals import Rival, rivals_of, runs_of_same_session
from guard.records import sidecar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.activity import Activity
    from guard.evidence.ledger import Ledger
    from guard.records.journal import Record

NO_CALL = "the file changed, but this run can't be shown to have done it"
_CONTESTED = "a run that overlapped this one may have changed the file"
_REPLACED = "something else changed the file after this run wrote it"


class Change:
    def __init__(self, path: str, before: str | None, after: str | None) -> None:
        self.path = path
        self.before = before
        self.after = after
        self.kind = "none"
        self.tainted = False
        self.exact = False  # the file holds just what the run's own Write left
        self.sources: list[object] = []  # the seals of earlier runs whose text a shell brought in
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
    author = _Author(ledger, activity, before, calls_unjudged)
    for path in sorted({*before, *after, *ledger.literals}):
        change = Change(path, before.get(path, ((), None))[1], after.get(path, ((), None))[1])
        if change.before != change.after or (change.after and os.path.realpath(path) in activity.written):
            author.attribute(change)
        # A deleted file is sealed only to close the story that its sidecar tells.
        if path in ledger.literals or (change.kind != "none" and (change.after or sidecar.read(path))):
            found.append(change)
    return found


class _Author:
    def __init__(self, ledger: Ledger, activity: Activity, at_start: artifacts.Snapshot, calls_unjudged: bool) -> None:
        self.ledger = ledger
        self.mine = activity
        self.at_start = at_start
        self.calls_unjudged = calls_unjudged

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage(self.ledger, self.at_start)

    @cached_property
    def rivals(self) -> list[Rival]:
        return rivals_of(self.ledger)

    @cached_property
    def known_runs(self) -> set[str]:
        return {rival.run_id for rival in self.rivals} | runs_of_same_session(self.ledger)

    def attribute(self, change: Change) -> None:
        path = os.path.realpath(change.path)
        whole, tainted = path in self.mine.rewritten, self.calls_unjudged or self.mine.weakly_touched(path)
        change.exact = whole and _left_as_is(self.mine, path, change)
        brought, is_edit = self._brought_in(change, path, whole=whole), bool(change.after) and not whole
        if brought or is_edit:
            change.sources = self.lineage.sources(change.path, brought, is_edit=is_edit)
        suspects = [rival.activity for rival in self.rivals if rival.may_have_changed(change.path)]
        meanwhile = _written_meanwhile(self.ledger, change.path)
        # Runs under another state folder show only in the sidecar.
        strangers = any(record.get("run_id") not in self.known_runs for record in meanwhile)
        weak_rival = strangers or any(rival.weakly_touched(path) for rival in suspects)
        named, rival_named = self.mine.names(path), any(rival.names(path) for rival in suspects)
        able = self._is_able(change, path)
        if not suspects and not strangers:
            if able or named or change.path in self.ledger.literals:
                change.claim(whole=whole, tainted=tainted, doubt=None if able else _REPLACED if named else NO_CALL)
        elif _left_as_is(self.mine, path, change) and (whole or not (weak_rival or rival_named)):
            change.claim(whole=whole, tainted=tainted)
        elif any(_left_as_is(rival, path, change) for rival in suspects) or _sealed(change, meanwhile, exact=tainted):
            change.doubt = _CONTESTED if named else None
        elif not (named or able) or (rival_named and not named):
            change.doubt = _CONTESTED if able else None  # left to the other run's seal
        else:
            change.claim(whole=False, tainted=tainted or weak_rival, doubt=_CONTESTED)

    def _brought_in(self, change: Change, path: str, *, whole: bool) -> set[str]:
        """The texts in the file, now or under an Edit, that neither the run's start nor a file tool accounts for."""
        texts = {*self.mine.edited_texts.get(path, ()), None if _left_as_is(self.mine, path, change) else change.after}
        return {text for text in texts if text and (whole or text != change.before)}

    def _is_able(self, change: Change, path: str) -> bool:
        """Whether this run can account for the file as it now is."""
        ledger, mine = self.ledger, self.mine
        if _left_as_is(mine, path, change) or self.calls_unjudged or mine.weakly_touched(path):
            return True
        if not (ledger.wrapped or ledger.turn_ended or ledger.fault):
            return False  # an interrupted prompt is sealed at the next one, which may be hours later
        # Installed hooks can't know whether the user has a hook that formats what a file tool wrote.
        replaced = path in mine.written and ledger.wrapped and not ledger.has_own_writers
        by_own_writer = ledger.has_own_writers and change.path in ledger.literals
        return (mine.names(path) and not replaced) or mine.may_change_any_file() or by_own_writer


def _sealed(change: Change, records: list[Record], *, exact: bool) -> bool:
    """Whether another run has claimed these bytes. Against a weak call of ours, only its own Write proves that."""
    claims = (record for record in records if record.get("change", "none") != "none")
    return any(claim.get("sha256_after") == change.after and (claim.get("exact") or not exact) for claim in claims)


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
