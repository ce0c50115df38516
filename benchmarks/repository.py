"""`--git`, patterns and `verify --diff` on 50,000 files against git itself, and `verify` on a long sidecar."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.timing import Row, medians, timed
from guard.artifacts.authorship import Authorship
from guard.artifacts.patterns import Artifacts
from guard.artifacts.recorded_text import RecordedTexts
from guard.artifacts.spans import Spans
from guard.base.codec import digest
from guard.records.journal import Journal
from guard.records.types import FileSeal, Served
from tests.repository.project import APP, COMMIT, FLOOR, Project, Run
from tests.support.records import GUARD

FILES = 50_000


def measure(root: Path) -> Iterator[Row]:
    with Project.environment(root):
        project = Project(root)
        names = [f"src/{number // 100}/{number}.py" for number in range(FILES)]
        project.put({name: f"# {name}\n{APP}" for name in names})
        project.shell(f"git config gc.auto 0; {COMMIT}; git repack -adq; sleep 1; git status")
        for part in (_recording, _pattern, _review, _sidecar):
            yield from part(project, names)


def _seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _process(project: Project, *words: str) -> Callable[[], float]:
    return lambda: timed(words, project.work, {"HOME": str(project.root), "PATH": "/usr/bin:/bin"})[0]


def _recording(project: Project, names: list[str]) -> Iterator[Row]:
    runs: list[Run] = []

    def start() -> float:
        runs.append(Run(project))
        return runs[-1].seconds_to_start

    def between_calls() -> float:
        runs[-1].edit(names[len(runs)], "return 1\n", "return -1\n")
        with runs[-1].call(target=names[0]):
            project.put({names[0]: f"{len(runs)}\n{APP}"})
        span = runs[-1].spans.open(target=str(project.work / names[0]))
        seconds = _seconds(partial(runs[-1].recording.before_call, span))
        runs[-1].spans.close(span)
        return seconds

    def end() -> float:
        runs[-1].bash(f"echo {len(runs)} >> {names[-1]}; git commit -qam change; echo a >> {names[-2]}")
        return _seconds(runs[-1].write_record)

    status = _process(project, "git", "--no-optional-locks", "status", "--porcelain", "-z", "-uall")
    at_start, between, at_end, theirs = medians(9, start, between_calls, end, status)
    yield Row("`--git` at the start of a run", at_start, "git status", theirs, "50,000 files")
    yield Row("`--git` at the end", at_end, "git status", theirs, "edits, a command and a commit")
    yield Row("`--git` between two edits", between)
    project.shell(COMMIT)


def _pattern(project: Project, _names: list[str]) -> Iterator[Row]:
    def whole_run() -> None:
        artifacts = Artifacts([(str(project.work), "**/*.py")], project.state.path)
        Authorship(artifacts, Spans(project.state, "run"), RecordedTexts(str(project.work))).look_at_all()

    yield Row("A pattern over 50,000 files, at the start and the end", *medians(3, lambda: _seconds(whole_run)))


def _review(project: Project, names: list[str]) -> Iterator[Row]:
    for count in (1000, 10_000):
        base = project.shell("git rev-parse HEAD").strip()
        with project.run() as run, run.call():
            project.put({name: f"# {name} of {count}\n{APP}" for name in names[:count]})
        project.shell(f"{COMMIT}; git repack -dq")
        ours, theirs = (
            _process(project, GUARD, "verify", "--diff", base),
            _process(project, "git", "diff", base, "HEAD"),
        )
        seconds, peer_seconds = medians(5, ours, theirs)
        yield Row(f"`verify --diff`, {count:,} files", seconds, "git diff", peer_seconds)


def _sidecar(project: Project, _names: list[str]) -> Iterator[Row]:
    made = {"verdict": "approved", "floor": [FLOOR], "change": "edited", "tainted": False, "exact": False}
    for count in (3000, 30_000):
        lines = []
        for number in range(1, count + 1):
            texts = {"sha256_before": digest(str(number - 1)), "sha256_after": digest(str(number))}
            seal = FileSeal(responses=[Served(FLOOR, None, 1, True)], follows=[f"run-{number - 1}"], **made, **texts)
            lines.append(Journal(project.state, "blog", f"run-{number}").line(seal) + "\n")
        project.put({"draft.md": str(count), "draft.md.models.jsonl": "".join(lines)})
        yield Row(f"`verify`, a sidecar of {count:,} runs", *medians(3, _process(project, GUARD, "verify", "draft.md")))
