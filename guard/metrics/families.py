"""The metrics' names, labels and help."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from guard.judge.verdict import APPROVED, WORST_FIRST
from guard.metrics.journals import Pipeline, Snapshot
from guard.records.tally import COMPONENTS, SOURCES, UNITS_PER_USD

_RUN_ID = re.compile(r"[\w-]{1,64}")  # an alert puts it in a command line


@dataclass(frozen=True)
class Kind:
    name: str
    help: str
    labels: dict[str, tuple[str, ...]]  # with the values that exist, at 0, from a pipeline's first run
    event: str | None = None  # the word for one of them, if the time of the last is a metric too
    divisor: int = 1


# By the first word of a series' name in the tally.
_KINDS = {
    "switches": Kind("switches", "Changes of model.", {"source": SOURCES, "floor": ("met", "below")}, "switch"),
    "denials": Kind("denials", "Switches and calls refused.", {"event": ("PreModelSwitch", "PreToolUse")}, "denial"),
    "runs": Kind("runs", "Runs that ended, by their first verdict.", {"verdict": WORST_FIRST}, "run"),
    "changes": Kind("verdict_changes", "Counted runs that got another verdict.", {"was": (), "verdict": ()}),
    "deaths": Kind(
        "deaths", "Runs that died after a halt or a switch below the floor.", {"after": ("halt", "switch")}, "death"
    ),
    "efforts": Kind("efforts", "Responses, by the effort that they were asked with.", {"effort": ()}),
    "responses": Kind("responses", "Responses, by the model that served them.", {"model": ()}),
    "cost": Kind(
        "cache_write_usd", "Estimated cache cost of switches.", {"source": SOURCES}, "cache_write", UNITS_PER_USD
    ),
    "errors": Kind("errors", "Failures of the guard itself.", {"component": COMPONENTS}, "error"),
    "damaged": Kind("damaged_records", "Journal lines that were skipped.", {}),
}


class Families(Collector):
    """Finished metrics, in the form that prometheus-client's writers take."""

    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = list(families)

    def collect(self) -> list[Metric]:
        return self._families


def everything(snapshot: Snapshot) -> Families:
    return Families([*totals(snapshot.pipelines), *events(snapshot.pipelines), *_exporter(snapshot)])


def totals(pipelines: dict[str, Pipeline]) -> Iterator[Metric]:
    """What describes a pipeline as a whole."""
    for word, kind in _KINDS.items():
        counter = CounterMetricFamily(f"model_floor_{kind.name}", kind.help, labels=["pipeline", *kind.labels])
        for name, pipeline in pipelines.items():
            values = dict.fromkeys(product(*kind.labels.values()), 0.0) | _of_kind(word, pipeline.totals.items())
            for labels, total in sorted(values.items()):
                counter.add_metric([name, *labels], total / kind.divisor)
        yield counter
    expected = _gauge("expect_every_seconds", "The policy's expect_every, as of the last start.")
    started = _gauge("last_start_timestamp_seconds", "When the last run started.")
    unreadable = _gauge("unreadable_files", "Journal and lock files that the exporter can't read.")
    for name, pipeline in pipelines.items():
        if pipeline.expect_every is not None:
            expected.add_metric([name], pipeline.expect_every)
        if "starts" in pipeline.latest:
            started.add_metric([name], pipeline.latest["starts"])
        unreadable.add_metric([name], pipeline.unreadable_files)
    yield from (expected, started, unreadable)


def events(pipelines: dict[str, Pipeline]) -> Iterator[Metric]:
    """What exists only once something has happened. Alerts use these, as a counter first seen at 1 shows no rise."""
    for word, kind in _KINDS.items():
        if kind.event:
            noun = kind.event.replace("_", " ")
            gauge = _gauge(f"last_{kind.event}_timestamp_seconds", f"When the last such {noun} was.", *kind.labels)
            for name, pipeline in pipelines.items():
                for labels, when in sorted(_of_kind(word, pipeline.latest.items()).items()):
                    gauge.add_metric([name, *labels], when)
            yield gauge
    spend = _gauge("day_cache_write_usd", "Estimated cache cost of switches in this hour and the 23 before.", "source")
    for name, pipeline in pipelines.items():
        hours = (Counter(costs) for hour, costs in pipeline.hourly_cost.items() if hour > time.time() // 3600 - 24)
        for source, units in sorted(sum(hours, Counter[str]()).items()):
            spend.add_metric([name, source], units / UNITS_PER_USD)
    yield from (spend, _open_switches(pipelines), _causes(pipelines))


def _open_switches(pipelines: dict[str, Pipeline]) -> Metric:
    """A runner that is lost can't report its run's death, so its last push has to show that the run was still going."""
    gauge = _gauge("open_switch_timestamp_seconds", "The last switch again, until its run ends.", "source", "floor")
    for name, pipeline in pipelines.items():
        going = (each for each in pipeline.latest.items() if pipeline.latest_run[each[0]] in pipeline.open_runs)
        for labels, when in sorted(_of_kind("switches", going).items()):
            gauge.add_metric([name, *labels], when)
    return gauge


def _causes(pipelines: dict[str, Pipeline]) -> Metric:
    """A metric of its own, so that the others keep their series from run to run. An approval adds none."""
    causes = _gauge("cause_timestamp_seconds", "The time of a last event again, with the ID of its run.")
    for name, pipeline in pipelines.items():
        for series, run_id in sorted(pipeline.latest_run.items()):
            word, *values = series.split(" ")
            if word in _KINDS and values != [APPROVED] and _RUN_ID.fullmatch(run_id):
                labels = {"pipeline": name, **dict(zip(_KINDS[word].labels, values, strict=True)), "run_id": run_id}
                causes.add_sample(causes.name, labels, pipeline.latest[series])
    return causes


def _exporter(snapshot: Snapshot) -> Iterator[Metric]:
    yield GaugeMetricFamily(
        "model_floor_exporter_unreadable_state_dirs",
        "State folders whose journal can't be listed.",
        snapshot.unreadable_state_dirs,
    )
    yield GaugeMetricFamily(
        "model_floor_exporter_last_read_timestamp_seconds", "When these counts were read.", time.time()
    )


def _gauge(name: str, help: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"model_floor_{name}", help, labels=["pipeline", *labels])


def _of_kind(word: str, values: Iterable[tuple[str, float]]) -> dict[tuple[str, ...], float]:
    named = ((series.split(" "), value) for series, value in values)
    return {tuple(words[1:]): value for words, value in named if words[0] == word}
