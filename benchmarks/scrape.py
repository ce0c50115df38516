"""Time and memory of the real exporter on a small journal and on a million records.

Run with `.venv/bin/python benchmarks/scrape.py`. Exits 1 if a scrape's median passes 50 ms or memory passes 100 MiB.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.request import urlopen

from guard.base.clock import timestamp
from guard.base.codec import dumps
from guard.base.files import append_lines
from guard.records.state import StateDir

RECORDS_PER_RUN = 10
SCRAPES = 100
CASES = [(1_000, 1, 10), (1_000_000, 1, 400), (1_000_000, 10, 400)]  # records, pipelines, days


def run_records(number: int, pipeline: str, when: str) -> Iterator[dict[str, object]]:
    run_id = f"{when[:10].replace('-', '')}-{pipeline}-{number:08x}"

    def record(event: str, **fields: object) -> dict[str, object]:
        return {"v": 1, "event": event, "timestamp": when, "run_id": run_id, "pipeline": pipeline} | fields

    model = "claude-opus-5"
    yield record("start", policy_sha256="0" * 64, floor=[model], mode="enforce", lock=run_id)
    yield record("switch", to=model, source="auto", cause="overloaded", floor="met", cache_write_usd=0.12)
    for _ in range(RECORDS_PER_RUN - 4):
        yield record("call", tool="Write", model=model, agent=None, input_sha256="0" * 64, file="drafts/post.md")
    yield record("usage", responses={model: 7}, efforts={"high": 7})
    served = {"model": model, "agent": None, "count": 7, "met": True, "effort": "high"}
    sealed = {"file": "drafts/post.md", "verdict": "approved", "change": "created", "sha256": "0" * 64}
    yield record("seal", verdict="approved", floor=[model], responses=[served], artifacts=[sealed])


def fill(state: StateDir, records: int, pipelines: int, days: int) -> None:
    for pipeline in (f"p{number}" for number in range(pipelines)):
        folder = Path(state.journal, pipeline)
        folder.mkdir(parents=True)
        for day in range(days):
            runs = range(records // RECORDS_PER_RUN // pipelines // days)
            when = timestamp(time.time() - day * 86400)
            lines = (dumps(record) + "\n" for run in runs for record in run_records(run, pipeline, when))
            (folder / f"{when[:10]}.jsonl").write_text("".join(lines))


def scrape_times(state: StateDir, port: str, runs: int) -> list[float]:
    """Milliseconds for each scrape, with a new run before each."""
    times = []
    for number in range(1, SCRAPES + 1):
        lines = [dumps(record) for record in run_records(runs + number, "p0", timestamp())]
        append_lines(f"{state.journal}/p0/{timestamp()[:10]}.jsonl", lines)
        began = time.perf_counter()
        with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            text = response.read().decode()
        times.append((time.perf_counter() - began) * 1000)
        counted = sum(map(float, re.findall(r'^model_floor_runs_total\{.*"approved"\} (.*)', text, re.MULTILINE)))
        assert counted == runs + number, f"{counted} runs counted of {runs + number}"
    return times


def measure(records: int, pipelines: int, days: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        state = StateDir(f"{folder}/state")
        fill(state, records, pipelines, days)
        command = [sys.executable, "-m", "guard", "exporter", "--state-dir", state.path, "--cache-dir", folder]
        began = time.perf_counter()
        with subprocess.Popen([*command, "--listen", "127.0.0.1:0"], stderr=subprocess.PIPE, text=True) as exporter:
            try:
                assert exporter.stderr
                port = exporter.stderr.readline().split("port=")[1].strip()
                first_read = time.perf_counter() - began
                times = scrape_times(state, port, records // RECORDS_PER_RUN)
            finally:
                exporter.terminate()
            peak = os.wait4(exporter.pid, 0)[2].ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        began = time.perf_counter()
        subprocess.run([*command, "--once", "--textfile", f"{folder}/metrics.prom"], check=True)
        once = time.perf_counter() - began
    median = statistics.median(times)
    print(
        f"| {records:,} | {pipelines} x {days} | {median:.1f} ms | {max(times):.1f} ms | {peak:.0f} MiB "
        f"| {first_read:.2f} s | {once:.2f} s |"
    )
    return median < 50 and peak < 100


if __name__ == "__main__":
    print("| Records | Pipelines x days | Median scrape | Slowest | Peak memory | First start | A later `--once` |")
    print("|---|---|---|---|---|---|---|")
    results = [measure(*case) for case in CASES]
    sys.exit(0 if all(results) else 1)
