"""Runs on the real client: unguarded, with a hand-written Node hook, and under `run`."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.timing import Row, medians, timed
from guard.drill.scripted_api import Answer, Request, text
from tests.support.job import POLICY, Job
from tests.support.providers import stage_on
from tests.support.records import CLIENTS, FLOOR, GUARD

PEER = os.environ.get("PEER_TOOL_HOOK") or Path(__file__).with_name("tool_hook.js")
EARLIER = os.environ.get("EARLIER_RELEASE")
GUARDED = (GUARD, "run", *POLICY, "--")
CALLS = 50


def measure(root: Path) -> Iterator[Row]:
    numbers = count()

    def run(calls: int, pause: float, guard: Sequence[str] = (), flags: Sequence[str] = (), direct: bool = False):
        """The seconds in all, and for each call."""
        with Job(CLIENTS["2.1.358"], root / str(next(numbers))) as job:
            names, asked = ["draft.md", *(f"{number}.md" for number in range(1, calls))], []

            def script(_: Request) -> Answer:
                asked.append(time.perf_counter())
                is_done = len(asked) > calls
                return Answer([text("done")] if is_done else job.writing(names[len(asked) - 1]).blocks, pause=pause)

            job.script = script
            if direct:
                stage_on(job, "anthropic")
            seconds = timed([*guard, *job.claude("write", "--model", FLOOR, *flags)], job.work, job.env)[0]
            assert len(list(job.work.glob("*.md"))) == calls
            return seconds, (asked[-1] - asked[0]) / calls

    def whole(*arguments, **options) -> float:
        return run(*arguments, **options)[0]

    def each_call(**options) -> float:
        return run(CALLS, 0, **options)[1]

    timed(["node", PEER], root, os.environ, "{}")  # the client would carry on past a hook that crashes
    handler = {"type": "command", "command": shutil.which("node"), "args": [str(PEER)]}
    hooked = ("--settings", json.dumps({"hooks": {"PreToolUse": [{"hooks": [handler]}]}}))
    for where, direct in (("behind a gateway", False), ("on Anthropic", True)):
        ways = (
            {},
            {"flags": hooked},
            {"guard": GUARDED},
            {"flags": ["--safe-mode"]},
            {"guard": GUARDED, "flags": ["--safe-mode"]},
        )
        bare, node, guarded, no_hooks, relay_alone = medians(
            5, *(partial(each_call, direct=direct, **way) for way in ways)
        )
        yield Row(f"`run`, added to each call, {where}", guarded - bare, "Node hook", node - bare)
        yield Row(f"The same with hooks off, {where}", relay_alone - no_hooks, "Node hook", node - bare)
        contenders = [partial(whole, 1, 0, guard, direct=direct) for guard in (GUARDED, ())]
        if EARLIER:
            contenders.append(partial(whole, 1, 0, (EARLIER, *GUARDED[1:]), direct=direct))
        guarded, bare, *released = medians(9, *contenders)
        yield Row(f"`run`, one call, {where}", guarded, "unguarded", bare)
        yield from (Row(f"`run`, one call, {where}", guarded, "earlier release", seconds) for seconds in released)
    (root / "policy.toml").write_text(f'floor = "{FLOOR}"')
    with_file = ("--config", str(root / "policy.toml"))
    set_ups = {
        "with a policy file": (with_file, with_file),
        "with the transcript as witness": (("--witness", "transcript"), ()),
    }
    for what, (ours, theirs) in set_ups.items() if EARLIER else ():
        guards = (GUARD, "run", *POLICY, *ours, "--"), (EARLIER, "run", *POLICY, *theirs, "--")
        guarded, released = medians(9, *(partial(whole, 1, 0, guard) for guard in guards))
        yield Row(f"`run`, one call, {what}", guarded, "earlier release", released)
    guarded, bare = medians(1, *(partial(whole, CALLS, 1, guard) for guard in (GUARDED, ())), warm_up=False)
    yield Row(f"`run`, {CALLS} calls, 1 s responses", guarded, "unguarded", bare)
