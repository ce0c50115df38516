"""What a pipeline's records add up to. Pruning and the exporter both count with this."""

import re
import time
from typing import Self

import msgspec

from guard.records import countable
from guard.records.verdict import UNVERIFIED

SOURCES = ("auto", "resume", "command", "picker", "sdk", "silent")
COMPONENTS = ("switch_guard", "gate", "recorder", "seal", "transcript", "run", "hook")
# Whole numbers, since a float summed in another order can come out lower, which Prometheus takes for a reset.
UNITS_PER_USD = 10**9

_CANONICAL_MODEL = re.compile(r"claude-[a-z]{1,12}(-[0-9]{1,3}){0,2}")
_HOOK_EVENT = re.compile(r"([A-Z][a-z]{1,12}){1,4}")
_EARLY_SEALS_KEPT = 1000


class OpenRun(msgspec.Struct, frozen=True, array_like=True):
    lock: str | None
    started: float


class Tally(msgspec.Struct):
    """A series is named by its kind and its label values, joined by spaces: `switches auto below`."""

    totals: dict[str, int] = {}
    latest: dict[str, float] = {}  # the time of each series' last event
    hourly_cost: dict[int, dict[str, int]] = {}  # by hour since 1970, then by source
    expect_every: float | None = None
    open_runs: dict[str, OpenRun] = {}
    dead_runs: set[str] = set()
    # A clock that went back puts a seal in an earlier file than its start.
    early_seals: list[str] = []

    def copy(self) -> Self:
        return msgspec.msgpack.decode(msgspec.msgpack.encode(self), type=type(self))

    def add_line(self, line: bytes) -> None:
        try:
            record = countable.parse(line)
        except ValueError:
            self.increase("damaged")
            return
        if isinstance(record, countable.Record):
            self._add(record, record.timestamp.timestamp())

    def increase(self, series: str, amount: int = 1) -> None:
        self.totals[series] = self.totals.get(series, 0) + amount

    def add_death(self, run_id: str, when: float) -> None:
        """Count a run that ended without a seal. Should one come after all, it is a change of verdict."""
        self.open_runs.pop(run_id, None)
        self.dead_runs.add(run_id)
        self._happened(f"runs {UNVERIFIED}", when)

    def _add(self, record: countable.Record, when: float) -> None:
        match record:
            case countable.Start():
                self._start(record, when)
            case countable.Seal():
                self._seal(record, when)
            case countable.Usage():
                for model, count in record.responses.items():
                    self.increase(f"responses {model if _CANONICAL_MODEL.fullmatch(model) else 'unknown'}", count)
            case countable.Switch() | countable.SwitchDetail():
                source = record.source if record.source in SOURCES else "unknown"
                if isinstance(record, countable.Switch):
                    self._happened(f"switches {source} {record.floor}", when)
                self._cost(source, record.cache_write_usd, when)
            case countable.Denial():
                self._happened(f"denials {record.hook if _HOOK_EVENT.fullmatch(record.hook) else 'unknown'}", when)
            case countable.Error():
                self._happened(f"errors {record.component if record.component in COMPONENTS else 'unknown'}", when)

    def _start(self, start: countable.Start, when: float) -> None:
        self._happened("starts", when)
        if self.latest["starts"] == when:
            self.expect_every = start.expect_every_seconds
        if start.run_id in self.early_seals:
            self.early_seals.remove(start.run_id)
        elif start.run_id not in self.dead_runs:
            self.open_runs[start.run_id] = OpenRun(start.lock, when)

    def _seal(self, seal: countable.Seal, when: float) -> None:
        """A run counts under its first verdict, since a counter can't give it back."""
        earlier = seal.amends or (UNVERIFIED if seal.run_id in self.dead_runs else None)
        if earlier is None:
            self._happened(f"runs {seal.verdict}", when)
            if not self.open_runs.pop(seal.run_id, None):
                self.early_seals.append(seal.run_id)
                del self.early_seals[:-_EARLY_SEALS_KEPT]
        elif earlier != seal.verdict:
            self.increase(f"changes {earlier} {seal.verdict}")
            self._note_time(f"runs {seal.verdict}", when)  # which is what the alerts read

    def _cost(self, source: str, usd: object, when: float) -> None:
        if not isinstance(usd, int | float) or not 0 < usd < 10**6:
            return
        units = round(usd * UNITS_PER_USD)
        self._happened(f"cost {source}", when, units)
        hour = self.hourly_cost.setdefault(int(when // 3600), {})
        hour[source] = hour.get(source, 0) + units
        if len(self.hourly_cost) > 48:
            del self.hourly_cost[min(self.hourly_cost)]

    def _happened(self, series: str, when: float, amount: int = 1) -> None:
        self.increase(series, amount)
        self._note_time(series, when)

    def _note_time(self, series: str, when: float) -> None:
        # A time from a clock that ran ahead gives way, or it would hide every event until that day.
        if not when <= self.latest.get(series, 0) <= time.time():
            self.latest[series] = when
