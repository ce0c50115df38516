"""What one run's records add up to. The fields are the keys of `show --format json`."""

from typing import Final, Literal

import msgspec

from guard.judge.verdict import UNVERIFIED, Verdict
from guard.records import types

IN_PROGRESS: Final = "in_progress"
NOT_STARTED: Final = "not_started"
DIED: Final = "the run ended without a seal"

Status = Verdict | Literal["in_progress", "not_started"]


class LaterHalt(msgspec.Struct, tag="later_halt", tag_field="event"):
    """A later run, which left the file untouched."""

    run: str


class Call(types.CallRecord, tag="call", kw_only=True):
    what: str | None = None  # from the transcript, while it lasts


TimelineEvent = types.SwitchRecord | types.Halt | types.Retry | types.Rewound | types.Error


class RunReport(msgspec.Struct):
    run_id: str
    pipeline: str | None = None
    verdict: Status = UNVERIFIED
    reason: str | None = DIED
    remarks: list[str] = []  # on the file, if one was asked for
    started: str | None = None
    ended: str | None = None
    floor: list[str] = []
    effort: str | None = None
    mode: str | None = None
    witness: str | None = None
    client_version: str | None = None
    sessions: list[str] = []
    withheld: str | None = None
    responses: list[types.Served] = []
    discarded: list[types.Served] = []
    advisors: list[str] = []
    earlier_below_floor: dict[str, int] = {}
    timeline: list[TimelineEvent | LaterHalt] = []
    denials: list[types.Denial] = []
    calls: list[Call] | None = None  # None without the journal, which alone holds them
    cache_write_usd: float = 0
    artifacts: list[types.SealedFile] = []

    def add(self, record: types.Record) -> None:
        self.pipeline = record.pipeline
        match record:
            case types.Start():
                self.started, self.floor, self.mode = record.timestamp, record.floor, record.mode
            case types.SealBase():
                self._add_seal(record)
            case types.SwitchRecord() | types.SwitchDetail():
                self._add_switch(record)
            case types.Denial():
                self.denials.append(record)
            case types.CallRecord() if self.calls is not None:
                self.calls.append(Call(**msgspec.structs.asdict(record)))
            case types.CallDenied() if self.calls:
                denied = record.tool, record.input_sha256
                if same := [call for call in self.calls if (call.tool, call.input_sha256) == denied]:
                    self.calls.remove(same[-1])
            case types.Halt() | types.Retry() | types.Rewound() | types.Error():
                self.timeline.append(record)

    def _add_seal(self, seal: types.SealBase) -> None:
        self.ended, self.verdict, self.reason = seal.timestamp, seal.verdict, seal.reason
        self.floor, self.effort, self.mode, self.witness = seal.floor, seal.effort, seal.mode, seal.witness
        self.responses, self.discarded, self.advisors = seal.responses, seal.discarded, seal.advisors
        self.earlier_below_floor, self.client_version = seal.earlier_below_floor, seal.client_version
        if isinstance(seal, types.Seal):
            self.artifacts, self.sessions = seal.artifacts, seal.sessions

    def _add_switch(self, record: types.SwitchRecord | types.SwitchDetail) -> None:
        if isinstance(record.cache_write_usd, int | float):
            self.cache_write_usd += record.cache_write_usd
        if isinstance(record, types.SwitchRecord):
            self.timeline.append(record)
            return
        for switch in reversed(self.timeline):
            if isinstance(switch, types.SwitchRecord) and switch.after == record.after:
                switch.cause = record.cause or switch.cause
                switch.cache_write_usd = record.cache_write_usd or switch.cache_write_usd
                return
