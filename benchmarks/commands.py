"""`verify` against sha256sum, and the commands that have no peer."""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.scrape import fill
from benchmarks.timing import Row, medians, timed
from guard.records.state import StateDir
from tests.support.records import CLIENTS, FLOOR, GUARD
from tests.support.session import Session


def measure(root: Path) -> Iterator[Row]:
    session = Session(root)
    session.configure(artifacts=["*.bin"])
    session.begin().act(name="log", kind="Bash")
    names = [f"{number}.bin" for number in range(1000)]
    for name in names:
        (session.work / name).write_bytes(os.urandom(1_000_000))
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
    fill(StateDir(str(session.state)), records=1_000_000, pipelines=1, days=400)
    yield Row("`show --last`, a million records", *median([GUARD, "show", "--last", "--pipeline", "blog"]))
