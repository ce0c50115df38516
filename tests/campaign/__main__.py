"""The whole campaign: `.venv/bin/python -m tests.campaign faults|crowds|streams|healthy COUNT [FIRST SEED]`."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.campaign.faults import FAULTS, unavailable
from tests.campaign.trials import crowd_trial, fault_trial, healthy_trial, streams_trial

TRIALS = {"healthy": healthy_trial, "crowds": crowd_trial, "streams": streams_trial}
NAMES = [name for name in FAULTS if not unavailable(name)]


def attempt(kind, seed):
    """The labels to count this trial under."""
    name = NAMES[seed % len(NAMES)] if kind == "faults" else kind
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        try:
            if kind == "faults":
                struck, ending, weak_write = fault_trial(Path(root), seed, name)
                labels = [f"{name} struck", "struck"] if struck else ["the run ended first"]
                return ["held", ending, *labels, *(["weak write, caught by the seal"] if weak_write else [])]
            return ["held", TRIALS[kind](Path(root), seed) or kind]
        except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
            print(f"seed {seed}, {name}: {str(error)[:1500]}", flush=True)
            return ["BROKEN"]


def main(kind, count, first="0"):
    seeds = range(int(first), int(first) + int(count))
    cores = os.cpu_count()
    load = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(cores if kind == "healthy" else 0)]
    try:
        with ProcessPoolExecutor(1 if kind in ("crowds", "streams") else cores * 3) as pool:
            counts = Counter(label for labels in pool.map(attempt, [kind] * len(seeds), seeds) for label in labels)
    finally:
        for process in load:
            process.kill()
    print(*(f"{times:5} {label}" for label, times in sorted(counts.items())), sep="\n")
    print(*(f"{name} was left out: it {unavailable(name)}\n" for name in FAULTS if name not in NAMES), end="")
    sys.exit(bool(counts["BROKEN"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
