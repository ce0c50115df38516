"""`audit` against ccusage's native binary, which npm installs."""

import json
import os
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.recorded import copier
from benchmarks.timing import Row, medians, timed
from benchmarks.transcripts import write_transcript
from tests.support.records import FLOOR, GUARD

PEERS = Path(__file__).parent.parent / ".clients/peers"


class Shape(NamedTuple):
    files: int
    file_bytes: int = 0
    lines: tuple[int, float] | tuple[()] = ()  # a result's median bytes and their spread, if not a real transcript's
    one_weak_in: int = 10
    real_calls: int = 0  # if set, each file is a real session with that many calls


CASES = {
    "10 MB": Shape(20, 500_000),
    "1 GB": Shape(500, 2_000_000),
    "1 GB, all below the floor": Shape(500, 2_000_000, one_weak_in=1),
    "1 GB of short lines": Shape(2000, 500_000, (100, 1.2)),
    "1 GB of long lines": Shape(50, 20_000_000, (20_000, 1.2)),
    "1 GB in one file": Shape(1, 1_000_000_000),
    "1 GB of tiny files": Shape(40_000, 12_000),
    "1 GB of real sessions of 60 calls": Shape(850, real_calls=60),
    "1 GB of real sessions of 3 calls": Shape(5700, real_calls=3),
}


def ccusage() -> Path:
    if not PEERS.exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", PEERS, "ccusage@20.0.24"], check=True)
    binary = next(PEERS.glob("node_modules/@ccusage/*/bin/ccusage"))
    binary.chmod(0o755)
    return binary


def peak_mebibytes(words: list[str], env: dict[str, str]) -> float:
    """Of all its processes together, counting shared pages once. Linux only."""
    peak = 0
    with subprocess.Popen(words, env=env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                pids = [process.pid, *Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]
                rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
            except OSError:
                continue  # one has just ended
            peak = max(peak, sum(int(text.split("Pss:")[1].split()[0]) for text in rollups if text))
            time.sleep(0.005)
    return peak / 1024


def compare(home: Path, shape: Shape) -> tuple[float, float, float]:
    expected, copy = Counter[str](), shape.real_calls and copier(shape.real_calls)
    for number in range(shape.files):
        path = home / f".claude/projects/project-{number % 7}/session-{number}.jsonl"
        model = FLOOR if number % shape.one_weak_in else "claude-haiku-4-5"
        if copy:
            expected += copy(path, number, model)
        else:
            expected += write_transcript(path, shape.file_bytes, number, model, *shape.lines)
    env = {"HOME": str(home), "PATH": os.defpath}
    audit = [GUARD, "audit", "--floor", FLOOR, "--json"]
    peer = [str(ccusage()), "claude", "daily", "--offline", "--json"]
    assert json.loads(timed(audit, home, env, status=3)[1])["responses"] == expected
    tokens_each = 20 if copy else 240
    assert json.loads(timed(peer, home, env)[1])["totals"]["outputTokens"] == tokens_each * expected.total()
    ours, theirs = medians(5, lambda: timed(audit, home, env, status=3)[0], lambda: timed(peer, home, env)[0])
    return ours, theirs, peak_mebibytes(audit, env)


def measure(root: Path) -> Iterator[Row]:
    for what, shape in CASES.items():
        ours, theirs, memory = compare(root / "home", shape)
        shutil.rmtree(root / "home")
        yield Row(f"`audit`, {what}", ours, "ccusage", theirs, f"{memory:.0f} MiB")
