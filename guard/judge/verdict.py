"""The four verdicts."""

from typing import Final, Literal, NamedTuple

Verdict = Literal["below_floor", "unverified", "failed", "approved"]

BELOW_FLOOR: Final = "below_floor"
UNVERIFIED: Final = "unverified"
FAILED: Final = "failed"
APPROVED: Final = "approved"

WORST_FIRST: tuple[Verdict, ...] = (BELOW_FLOOR, UNVERIFIED, FAILED, APPROVED)

RUN_EXIT: dict[Verdict, int] = {BELOW_FLOOR: 3, UNVERIFIED: 4, FAILED: 1, APPROVED: 0}
REVIEW_EXIT: dict[Verdict, int] = {BELOW_FLOOR: 3, UNVERIFIED: 4, FAILED: 4, APPROVED: 0}


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str | None = None

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}" if self.reason else self.verdict


def worst(first: Judgement, *others: Judgement) -> Judgement:
    """The first of the worst."""
    return min((first, *others), key=lambda judgement: WORST_FIRST.index(judgement.verdict))
