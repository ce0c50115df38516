"""A state folder with records of the test's choosing, and the metrics that come of it."""

import os
import time
from pathlib import Path

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from guard.base.clock import timestamp
from guard.base.codec import dumps
from guard.base.files import append_lines, lock
from guard.metrics.families import everything
from guard.metrics.journals import Journals
from guard.records.journal import new_run_id
from guard.records.pruning import prune
from guard.records.state import StateDir

DAY = "2026-03-02"


class Metrics:
    def __init__(self, text):
        families = (f for f in text_string_to_metric_families(text) if f.name.startswith("model_floor_"))
        self.samples = [sample for family in families for sample in family.samples]

    def matching(self, name, **labels):
        return [s for s in self.samples if s.name == f"model_floor_{name}" and labels.items() <= s.labels.items()]

    def __call__(self, name, **labels):
        return sum(sample.value for sample in self.matching(name, **labels))

    @property
    def counters(self):
        return {(s.name, *sorted(s.labels.items())): s.value for s in self.samples if s.name.endswith("_total")}


class History:
    def __init__(self, folder, pipeline="blog"):
        self.state = StateDir(str(folder / "state"))
        self.state.create()
        self.cache = str(folder / "cache")
        self.pipeline = pipeline
        self.folder = Path(self.state.journal, pipeline)
        self.folder.mkdir(exist_ok=True)
        self.flags = ["--state-dir", self.state.path, "--cache-dir", self.cache]
        self.restart()

    def file(self, day=DAY):
        return self.folder / f"{day}.jsonl"

    def line(self, event, run="r", **fields):
        """Not through the record types, so that a test can write what another release would, or damage."""
        return dumps(
            {"v": 1, "event": event, "timestamp": timestamp(), "run_id": run, "pipeline": self.pipeline} | fields
        )

    def add(self, event, run="r", day=DAY, **fields):
        append_lines(str(self.file(day)), [self.line(event, run, **fields)])

    def add_bytes(self, data):
        with self.file().open("ab") as file:
            file.write(data)

    def start(self, run, day=DAY, **fields):
        """Returns the descriptor that holds the run's lock."""
        held = lock(f"{self.state.locks}/{run}")
        self.add("start", run, day, lock=run, **fields)
        return held

    def run(self, verdict="approved", day=DAY, switch=None, **start):
        run = new_run_id()
        held = self.start(run, day, **start)
        if switch:
            self.add("switch", run, day, source=switch[0], floor=switch[1], cache_write_usd=0.1)
        self.add("usage", run, day, responses={"claude-opus-5": 2}, efforts={"high": 2})
        self.add("seal", run, day, verdict=verdict, amends=None)
        os.close(held)
        return run

    def age(self, *days):
        for day in days or [DAY]:
            os.utime(self.file(day), (time.time() - 1000,) * 2)

    def prune(self, keep=500):
        prune(self.state, self.pipeline, keep)

    def restart(self):
        self._journals = Journals([self.state], self.cache)

    def scrape(self):
        return read(self._journals)

    def scrape_afresh(self):
        """As an exporter that has never seen this folder."""
        return read(Journals([self.state], f"{self.cache}-{os.urandom(4).hex()}"))


def read(journals):
    return Metrics(generate_latest(everything(journals.read())).decode())
