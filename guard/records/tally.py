"""What a pipeline's records add up to. Pruning and the exporter both count with this."""

import re
import time
from collections import Counter
from typing import Self, get_args

import msgspec

from guard.base.clock import seconds_of
from guard.judge.verdict import UNVERIFIED
from guard.policy.names import EFFORTS
from guard.records import types

SOURCES = ("auto", "resume", "command", "picker", "sdk", "silent")
COMPONENTS: tuple[str, ...] = get_args(types.Component)
# Whole numbers, since a float summed in another order can come out lower, which Prometheus takes for a reset.
UNITS_PER_USD = 10**9

_CANONICAL_MODEL = re.compile(r"claude-[a-z]{1,12}(-[0-9]{1,3}){0,2}")
_HOOK_EVENT = re.compile(r"([A-Z][a-z]{1,12}){1,4}")
_EARLY_SEALS_KEPT = 1000


class OpenRun(msgspec.Struct, frozen=True, array_like=True):
    lock: str | None
    started: float
    trouble: str | None = None  # the last halt or switch below the floor, which makes its death a page


class Tally(msgspec.Struct):
    """A series is named by its kind and its label values, joined by spaces: `switches auto below`."""

    totals: dict[str, int] = {}
    latest: dict[str, float] = {}  # the time of each series' last event
    latest_run: dict[str, str] = {}  # and that event's run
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
            record = types.parse_journal_line(line)
            if record and not isinstance(record, types.CallRecord):  # most of a journal, which counts for nothing
                self._add(record, seconds_of(record.timestamp))
        except ValueError:
            self.increase("damaged")

    def increase(self, series: str, amount: int = 1) -> None:
        self.totals[series] = self.totals.get(series, 0) + amount

    def add_death(self, run_id: str, when: float) -> None:
        """Count a run that ended without a seal. Should one come after all, it is a change of verdict."""
        run = self.open_runs.pop(run_id, None)
        self.dead_runs.add(run_id)
        self._happened(f"runs {UNVERIFIED}", when, run_id)
        if run and run.trouble:
            self._happened(f"deaths {run.trouble}", when, run_id)

    def add(self, other: "Tally") -> None:
        """The same pipeline's, from another state folder."""
        if other.latest.get("starts", 0) > self.latest.get("starts", 0):
            self.expect_every = other.expect_every
        self.keep_later_events(other)
        self.open_runs |= other.open_runs
        for series, total in other.totals.items():
            self.increase(series, total)
        for hour, costs in other.hourly_cost.items():
            self.hourly_cost[hour] = dict(Counter(self.hourly_cost.get(hour)) + Counter(costs))

    def keep_later_events(self, other: "Tally") -> None:
        for series, when in other.latest.items():
            if when > self.latest.get(series, 0):
                self.latest[series], self.latest_run[series] = when, other.latest_run.get(series, "")

    def _add(self, record: types.Record, when: float) -> None:
        match record:
            case types.Start():
                self._start(record, when)
            case types.Seal():
                self._seal(record, when)
            case types.Usage():
                self._usage(record)
            case types.SwitchRecord() | types.SwitchDetail():
                self._switch(record, when)
            case types.Halt():
                self._note_trouble(record)
            case types.Denial():
                hook = record.hook if _HOOK_EVENT.fullmatch(record.hook) else "unknown"
                self._happened(f"denials {hook}", when, record.run_id)
            case types.Error():
                self._happened(f"errors {_one_of(COMPONENTS, record.component)}", when, record.run_id)

    def _usage(self, usage: types.Usage) -> None:
        for model, count in usage.responses.items():
            self.increase(f"responses {model if _CANONICAL_MODEL.fullmatch(model) else 'unknown'}", count)
        for effort, count in usage.efforts.items():
            self.increase(f"efforts {_one_of(EFFORTS, effort)}", count)

    def _switch(self, switch: types.SwitchRecord | types.SwitchDetail, when: float) -> None:
        source = _one_of(SOURCES, switch.source)
        if isinstance(switch, types.SwitchRecord):
            self._happened(f"switches {source} {switch.floor}", when, switch.run_id)
            if switch.floor == "below":
                self._note_trouble(switch)
        self._cost(source, switch.cache_write_usd, when)

    def _note_trouble(self, record: types.Halt | types.SwitchRecord) -> None:
        if run := self.open_runs.get(record.run_id):
            self.open_runs[record.run_id] = msgspec.structs.replace(run, trouble=record.event)

    def _start(self, start: types.Start, when: float) -> None:
        self._happened("starts", when)
        if self.latest["starts"] == when:
            self.expect_every = start.expect_every_seconds
        if start.run_id in self.early_seals:
            self.early_seals.remove(start.run_id)
        elif start.run_id not in self.dead_runs:
            self.open_runs[start.run_id] = OpenRun(start.lock, when)

    def _seal(self, seal: types.Seal, when: float) -> None:
        """A run counts under its first verdict, since a counter can't give it back."""
        earlier = seal.amends or (UNVERIFIED if seal.run_id in self.dead_runs else None)
        if earlier is None:
            self._happened(f"runs {seal.verdict}", when, seal.run_id)
            if not self.open_runs.pop(seal.run_id, None):
                self.early_seals.append(seal.run_id)
                del self.early_seals[:-_EARLY_SEALS_KEPT]
        elif earlier != seal.verdict:
            self.increase(f"changes {earlier} {seal.verdict}")
            self._note_time(f"runs {seal.verdict}", when, seal.run_id)  # which is what the alerts read

    def _cost(self, source: str, usd: object, when: float) -> None:
        if not isinstance(usd, int | float) or not 0 < usd < 10**6:
            return
        units = round(usd * UNITS_PER_USD)
        self._happened(f"cost {source}", when, amount=units)
        hour = self.hourly_cost.setdefault(int(when // 3600), {})
        hour[source] = hour.get(source, 0) + units
        if len(self.hourly_cost) > 48:
            del self.hourly_cost[min(self.hourly_cost)]

    def _happened(self, series: str, when: float, run_id: str = "", amount: int = 1) -> None:
        self.increase(series, amount)
        self._note_time(series, when, run_id)

    def _note_time(self, series: str, when: float, run_id: str) -> None:
        # A time from a clock that ran ahead gives way, or it would hide every event until that day.
        if not when < self.latest.get(series, 0) <= time.time():
            self.latest[series], self.latest_run[series] = when, run_id


def _one_of(known: tuple[str, ...], value: str) -> str:
    return value if value in known else "unknown"
