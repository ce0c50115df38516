"""Whole processes, timed in turn so that a change in the machine's load falls on all alike."""

import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    what: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""

    def __str__(self) -> str:
        peer = f"{_time(self.peer_seconds)} {self.peer}" if self.peer_seconds else ""
        ratio = f"{self.seconds / self.peer_seconds:.2f}x" if self.peer_seconds else ""
        return f"| {self.what}{f' ({self.note})' if self.note else ''} | {_time(self.seconds)} | {peer} | {ratio} |"


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds:.2f} s"


def timed(
    words: Sequence[str | Path], cwd: Path, env: Mapping[str, str], stdin: str = "", status: int = 0
) -> tuple[float, str]:
    """The seconds and the output. A wrong status ends the benchmark, since failing is often quick."""
    began = time.perf_counter()
    done = subprocess.run(words, cwd=cwd, env=env, input=stdin, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    assert done.returncode == status, f"{words}: exit {done.returncode}: {done.stderr}{done.stdout[-1000:]}"
    return seconds, done.stdout


def medians(rounds: int, *contenders: Callable[[], float], warm_up: bool = True) -> list[float]:
    times = [[contender() for contender in contenders] for _ in range(rounds + warm_up)]
    return [statistics.median(column) for column in zip(*times[warm_up:], strict=True)]
