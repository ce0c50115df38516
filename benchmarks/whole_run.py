"""A run on the real client, guarded and not."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.timing import Row, medians, timed
from guard.drill.scripted_api import Answer
from tests.support.job import POLICY, Job, in_turn
from tests.support.records import CLIENTS, FLOOR, GUARD


def measure(root: Path) -> Iterator[Row]:
    numbers = count()

    def run(calls: int, pause: float, guard: list[str]) -> float:
        with Job(CLIENTS["2.1.358"], root / str(next(numbers))) as job:
            names = ["draft.md", *(f"{number}.md" for number in range(1, calls))]
            job.script = in_turn(*(Answer(job.writing(name).blocks, pause=pause) for name in names))
            seconds = timed([*guard, *job.claude("write", "--model", FLOOR)], job.work, job.env)[0]
            assert len(list(job.work.glob("*.md"))) == calls
            return seconds

    for what, calls, pause, rounds in (("one call, instant responses", 1, 0, 5), ("50 calls, 1 s responses", 50, 1, 1)):
        both = (partial(run, calls, pause, guard) for guard in ([GUARD, "run", *POLICY, "--"], []))
        guarded, bare = medians(rounds, *both, warm_up=rounds > 1)
        yield Row(f"`run`, {what}", guarded, "unguarded", bare)
