"""The installed commands, through a shell as the client runs them, against a hand-written Node hook."""

import json
import os
import re
import shlex
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.timing import Row, medians, timed
from benchmarks.transcripts import write_transcript
from tests.support.records import FLOOR, GUARD
from tests.support.session import Session

PEER = os.environ.get("PEER_HOOK") or Path(__file__).with_name("switch_hook.js")
ROUNDS = 100
CALLS = 2000


class Installed(Session):
    def __init__(self, root: Path, scope: str) -> None:
        super().__init__(root)
        self.env |= {"PATH": f"{Path(GUARD).parent}:{os.environ['PATH']}"}
        self.guard("install", "--scope", scope)
        self.hooks = json.loads(next(self.work.glob(".claude/settings*.json")).read_text())["hooks"]

    def time(self, command: str, payload: str) -> float:
        return timed(["/bin/sh", "-c", command], self.work, self.env, payload)[0]

    def time_hook(self, payload: str) -> float:
        return self.time(self.hooks[json.loads(payload)["hook_event_name"]][0]["hooks"][0]["command"], payload)

    def time_prompt(self) -> float:
        self.prompt_id = os.urandom(8).hex()
        seconds = self.time_hook(self.payload("UserPromptSubmit"))
        self.prompt()
        return seconds

    def time_gate(self) -> float:
        call = self.write_call(content="A line of the draft.\n" * 100)
        self.respond(FLOOR, call)
        seconds = self.time_hook(self.call_payload(call))
        self.result(call)
        return seconds

    def time_stop(self) -> float:
        self.respond(FLOOR, {"type": "text", "text": "done"})
        return self.time_hook(self.payload("Stop", last_assistant_message="done"))

    def time_switch(self, command: str | None = None) -> float:
        payload = self.payload("PreModelSwitch", from_model=FLOOR, to_model="claude-fable-5", source="command")
        return self.time(command, payload) if command else self.time_hook(payload)


def measure(root: Path) -> Iterator[Row]:
    small, large, crowded, project = (
        Installed(root / name, "project" if name == "project" else "local") for name in ("s", "l", "c", "project")
    )
    first_hooks = [session.time_prompt() for session in (small, large, crowded, project)]
    yield Row("A client's first hook, which starts the guard process", statistics.median(first_hooks))
    write_transcript(large.path, 100_000_000, seed=1, model=FLOOR)
    catching_up = large.time_gate()
    for number in range(100):
        crowded.subagent(f"a{number}", "worker").respond(FLOOR, {"type": "text", "text": "done"})
    contenders = {
        "Gate": small.time_gate,
        "Gate, 100 MB of transcript": large.time_gate,
        "Gate, 100 subagents": crowded.time_gate,
        "Gate, `project` scope": project.time_gate,
        "Switch guard": small.time_switch,
        "Bare Python, for scale": partial(small.time_switch, shlex.join([sys.executable, "-I", "-S", "-c", "pass"])),
    }
    node, *ours = medians(ROUNDS, partial(small.time_switch, shlex.join(["node", str(PEER)])), *contenders.values())
    yield from (Row(what, seconds, "Node hook", node) for what, seconds in zip(contenders, ours, strict=True))
    yield Row("Gate, the one call that finds 100 MB unread", catching_up)
    slowest = max(small.time_gate() for _ in range(CALLS))
    (guard,) = small.guard_processes()
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{guard}/status").read_text())[1])
    yield Row(f"Gate, the slowest of {CALLS:,} more calls", slowest, note=f"{peak // 1024} MiB")
    for what, seconds in zip(
        ("Prompt hook", "Stop hook and seal"), medians(20, small.time_prompt, small.time_stop), strict=True
    ):
        yield Row(what, seconds, "Node hook", node)
