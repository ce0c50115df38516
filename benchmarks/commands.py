"""`verify` against sha256sum, and the commands that have no peer."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks.scrape import fill
from benchmarks.timing import Row, medians, timed
from guard.base.clock import timestamp
from guard.base.codec import digest
from guard.drill.scripted_api import tool
from guard.records.sidecar import SUFFIX
from guard.records.state import StateDir
from guard.records.types import FileSeal, Served, Start
from tests.support.records import CLIENTS, FLOOR, GUARD
from tests.support.session import Session


def measure(root: Path) -> Iterator[Row]:
    session = Session(root)
    session.configure(artifacts=["*.bin"])
    session.begin().respond(FLOOR, build := tool("Bash", command="make"))
    session.gate(build)
    names = [f"{number}.bin" for number in range(1000)]
    for name in names:
        (session.work / name).write_bytes(os.urandom(1_000_000))
    session.result(build)
    session.stop()

    def median(*commands: list[str]) -> list[float]:
        return medians(5, *(lambda words=words: timed(words, session.work, session.env)[0] for words in commands))

    for what, chosen in (("one artifact", names[:1]), ("1,000 artifacts", names)):
        ours, theirs = median([GUARD, "verify", *chosen], ["sha256sum", *chosen])
        yield Row(f"`verify`, {what} of 1 MB", ours, "sha256sum", theirs)
    session.guard("install")
    doctor = ["doctor", "--claude", CLIENTS["2.1.358"]]
    for what, arguments in {
        "`--help`": ["--help"],
        "`check`, one name": ["check", FLOOR],
        "`check`, 1,000 names": ["check", *(f"bedrock/r{number}/anthropic.{FLOOR}" for number in range(1000))],
        "`show` of an artifact": ["show", names[0]],
        "`doctor`": doctor,
    }.items():
        yield Row(what, *median([GUARD, *arguments]))
    for number in range(200):
        session.put(f".claude/agents/{number}.md", f"---\nname: a{number}\nmodel: opus\n---\n")
    yield Row("`doctor`, 200 agent files", *median([GUARD, *doctor]))
    yield from measure_records(root)


def measure_records(root: Path) -> Iterator[Row]:
    """The commands that read records, which need no client."""

    def row(what: str, *arguments: str) -> Row:
        words, env = [GUARD, *arguments], {"MODEL_FLOOR_STATE_DIR": state.path}
        return Row(what, *medians(5, lambda: timed(words, root, env)[0]))

    for records, days in ((100, 10), (1_000_000, 400)):
        state = StateDir(str(root / f"state-{records}"))
        fill(state, records, pipelines=1, days=days)
        for words in ("runs", "runs --json", "runs --verdict failed", "runs --since 1d", "show --last"):
            yield row(f"`{words}`, {records:,} records", *words.split())
    for runs in (3, 30_000):
        state = StateDir(str(root / "no-state"))
        write_edited_artifact(root / "edited.md", runs)
        for command in ("verify", "show"):
            yield row(f"`{command}`, a sidecar of {runs:,} runs", command, "edited.md")


def write_edited_artifact(path: Path, runs: int) -> None:
    """Each run edits the last one's text, so that all of them bear on the verdict."""
    with open(f"{path}{SUFFIX}", "wb") as sidecar:
        for run in range(runs):
            head = {"v": 1, "timestamp": timestamp(), "run_id": f"run-{run}", "pipeline": "blog", "floor": [FLOOR]}
            seal = FileSeal(
                **head,
                verdict="approved",
                responses=[Served(FLOOR, None, 7, True, "high")],
                sha256_before=digest(str(run)),
                sha256_after=digest(str(run + 1)),
                change="edited",
                tainted=False,
                exact=False,
                follows=[f"run-{run - 1}"],
            )
            sidecar.write(msgspec.json.Encoder().encode_lines([Start(**head), seal]))
    path.write_text(str(runs))
