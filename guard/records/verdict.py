"""The four verdicts. Strings, as `enum` is too slow for a hook to import."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from guard.records.verdict_type import Verdict

BELOW_FLOOR: Final = "below_floor"
UNVERIFIED: Final = "unverified"
FAILED: Final = "failed"
APPROVED: Final = "approved"

WORST_FIRST: tuple[Verdict, ...] = (BELOW_FLOOR, UNVERIFIED, FAILED, APPROVED)

RUN_EXIT = {BELOW_FLOOR: 3, UNVERIFIED: 4, FAILED: 1, APPROVED: 0}
REVIEW_EXIT = {BELOW_FLOOR: 3, UNVERIFIED: 4, FAILED: 4, APPROVED: 0}


def worst(*verdicts: Verdict) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index)


class Judgement:
    """Starts approved, and can only get worse. The first reason for the worst verdict stands."""

    verdict: Verdict = APPROVED
    reason: str | None = None

    def lower(self, verdict: Verdict, reason: str | None) -> None:
        if worst(self.verdict, verdict) != self.verdict:
            self.verdict, self.reason = verdict, reason
