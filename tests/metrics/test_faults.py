"""Real processes, killed at seeded moments while others write and prune."""

import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.metrics.servers import EXPORTER, eventually, exporter, free_address, running, scrape

PRUNER = """
import sys
from guard.records import pruning, state
print(flush=True)
while True:
    pruning.prune(state.StateDir(sys.argv[1]), "blog", 0.005)
"""


def keep_killing_pruners(history, chance, done):
    while not done.is_set():
        with running(sys.executable, "-c", PRUNER, history.state.path, stdout=subprocess.PIPE) as pruner:
            pruner.stdout.readline()
            time.sleep(chance.uniform(0, 0.1))


@pytest.mark.parametrize("seed", range(2))
def test_counters_are_exact_at_every_scrape_whatever_is_killed(history, seed):
    chance, done = random.Random(seed), threading.Event()
    pruners = [
        threading.Thread(target=keep_killing_pruners, args=(history, random.Random(chance.random()), done))
        for _ in range(2)
    ]
    written = {"approved": 0, "unverified": 0}

    def write():
        day = f"2026-03-0{chance.randint(1, 4)}"
        if chance.random() < 0.2:
            history.add("start", f"dead-{written['unverified']}", day, lock="gone")
            written["unverified"] += 1
        else:
            history.run(day=day, switch=("auto", "met"))
            written["approved"] += 1

    def check(metrics):
        assert {verdict: metrics("runs_total", verdict=verdict) for verdict in written} == written
        assert metrics("switches_total") == written["approved"]
        assert metrics("cache_write_usd_total") == written["approved"] / 10
        assert metrics("damaged_records_total") == metrics("unreadable_files") == 0

    for pruner in pruners:
        pruner.start()
    try:
        with exporter(*history.flags) as steady:
            for _ in range(4):
                address = free_address()
                with running(*EXPORTER, "--listen", address, *history.flags) as victim:
                    killer = threading.Timer(chance.uniform(0.2, 1.8), victim.kill)
                    killer.start()
                    while victim.poll() is None:
                        write()
                        check(scrape(steady))
                        with suppress(OSError, HTTPException):
                            if (metrics := scrape(address)).samples:
                                check(metrics)
                    assert victim.returncode == -signal.SIGKILL
        write()  # a busy machine may have killed every victim before its first turn
        eventually((history.folder / "pruned.json").exists)
    finally:
        done.set()
        for pruner in pruners:
            pruner.join()
    check(history.scrape())
    check(history.scrape_afresh())


def test_the_first_answer_of_a_starting_exporter_is_complete(history):
    history.add_bytes(f"{history.line('usage', responses={'claude-opus-5': 1})}\n".encode() * 100_000)
    address, metrics = free_address(), None
    with running(*EXPORTER, "--listen", address, *history.flags) as process:
        while metrics is None and process.poll() is None:
            with suppress(OSError):
                metrics = scrape(address)
            time.sleep(0.01)
    assert metrics("responses_total") == 100_000
