"""Each record of the journal and the sidecars, for its writer and for every reader."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import UNSET, UnsetType

from guard.base.codec import loads
from guard.judge.verdict import Judgement, Verdict
from guard.policy.names import NO_EFFORT
from guard.policy.rules import AgentRule, Maker

FORMAT_VERSION = 1

Component = Literal["switch_guard", "gate", "recorder", "seal", "transcript", "relay", "run", "hook"]
Change = Literal["none", "created", "rewritten", "edited", "deleted"]


class LaterFormatError(ValueError):
    """The record was written by a later release."""


class Record(msgspec.Struct, tag_field="event", kw_only=True):
    """These four are filled in when it is written."""

    v: int = 0
    timestamp: str = ""
    run_id: Annotated[str, msgspec.Meta(pattern=r"^[ -~]{0,200}$")] = ""
    pipeline: str = ""

    @property
    def event(self) -> str:
        return str(self.__struct_config__.tag)


class Start(Record, tag="start", kw_only=True):
    policy_sha256: str | None = None
    floor: list[str] = []
    mode: str | None = None
    expect_every_seconds: float | None = None
    lock: Annotated[str, msgspec.Meta(pattern=r"^[ -.0-~]{1,255}$")] | None = None  # a name, with no slash


class _OfSwitch(Record, kw_only=True):
    before: str | None = msgspec.field(default=None, name="from")
    after: str | None = msgspec.field(default=None, name="to")


class SwitchRecord(_OfSwitch, tag="switch", kw_only=True):
    source: str
    cause: str | None = None
    floor: Literal["met", "below"]
    agent: str | None = None
    cache_write_usd: object = None  # a bad cost must not hide the switch


class SwitchDetail(_OfSwitch, tag="switch_detail", kw_only=True, omit_defaults=True):
    source: str
    cause: str | None = None
    cache_write_usd: object = None


class SwitchRequest(_OfSwitch, tag="switch_request", kw_only=True):
    source: str
    decision: Literal["allowed", "asked"]
    estimated_usd: float | None = None


class Denial(Record, tag="denial", kw_only=True):
    """Of a call, a switch or a prompt."""

    hook: str
    reason: str | None = None
    tool: str | UnsetType = UNSET
    before: str | UnsetType | None = msgspec.field(default=UNSET, name="from")
    after: str | UnsetType = msgspec.field(default=UNSET, name="to")
    source: str | UnsetType = UNSET
    estimated_usd: float | UnsetType | None = UNSET


class Halt(Record, tag="halt", kw_only=True):
    verdict: Verdict
    reason: str | None


class Retry(Record, tag="retry", kw_only=True):
    attempt: int
    model: str | None
    discarded: int


class Rewound(Record, tag="rewind", kw_only=True):
    halted_run: str


class Error(Record, tag="error", kw_only=True):
    component: str
    reason: str | None = None


class CallRecord(Record, tag="call", kw_only=True):
    tool: str = ""
    model: str = ""
    agent: str | None = None
    input_sha256: str = ""
    file: str | None = None
    call_id: str | None = None


class CallDenied(Record, tag="call_denied", kw_only=True):
    tool: str
    input_sha256: str


class Usage(Record, tag="usage", kw_only=True):
    responses: dict[str, Annotated[int, msgspec.Meta(ge=0, le=10**12)]]
    efforts: dict[str, Annotated[int, msgspec.Meta(ge=0, le=10**12)]] = {}


class Served(msgspec.Struct):
    model: str
    agent: str | None
    count: int
    met: bool
    effort: str | None = None

    @property
    def maker(self) -> Maker:
        return Maker(self.model, self.agent, self.effort)

    def describe(self) -> str:
        effort = f" at {self.effort} effort" if self.effort not in (None, NO_EFFORT) else ""
        return f"{self.model} x{self.count}{effort}" + (f" in {self.agent}" if self.agent else "")


class Exceptions(msgspec.Struct):
    allow: list[str] = []
    deny: list[str] = []
    agents: dict[str, AgentRule] = {}
    trust_gateway: bool = False


class SealBase(Record, kw_only=True):
    """What a run's seal says, wherever it stands."""

    verdict: Verdict
    reason: str | None = None
    floor: list[str] = []
    effort: str | None = None
    exceptions: Exceptions = msgspec.field(default_factory=Exceptions)
    mode: str = "enforce"
    witness: str = "transcript"
    responses: list[Served] = []
    discarded: list[Served] = []
    advisors: list[str] = []
    earlier_below_floor: dict[str, int] = {}
    client_version: str | None = None
    amends: Verdict | None = None

    @property
    def judgement(self) -> Judgement:
        return Judgement(self.verdict, self.reason)


class SealedFile(msgspec.Struct):
    file: str
    verdict: Verdict
    change: Change
    sha256: str | None
    by_command: bool = False


class Seal(SealBase, tag="seal", kw_only=True):
    """In the journal."""

    artifacts: list[SealedFile] = []
    sessions: list[str] = []


class FileSeal(SealBase, tag="seal", kw_only=True):
    """In a sidecar."""

    sha256_before: str | None
    sha256_after: str | None
    change: Change
    tainted: bool  # a weak or unjudged call may have changed the file
    exact: bool  # the file holds just what a Write, the Edits after it, or --output left
    by_command: bool = False
    follows: list[str] | None = None  # the runs whose seals were the latest. None, in older seals, means all before it
    sources: "list[FileSeal]" = []  # of other runs whose text was copied in


RunEvent = Start | SwitchRecord | SwitchDetail | SwitchRequest | Denial | Halt | Retry | Rewound | Error
JournalRecord = RunEvent | CallRecord | CallDenied | Usage | Seal
SidecarRecord = RunEvent | FileSeal


def _parser(kinds: Any) -> Callable[[bytes], Any]:
    decode = msgspec.json.Decoder(kinds).decode
    events = {kind.__struct_config__.tag for kind in get_args(kinds)}

    def parse(line: bytes) -> Any:
        try:
            record = decode(line)
        except (ValueError, RecursionError):
            if not line.strip():
                return None
            fields = loads(line)
            if isinstance(fields, dict) and isinstance(event := fields.get("event"), str):
                _check_version(fields.get("v", FORMAT_VERSION if event not in events else 0))
                if event not in events:
                    return None
            record = msgspec.convert(fields, kinds)
        _check_version(record.v)
        return record

    return parse


def _check_version(version: object) -> None:
    if version != FORMAT_VERSION:
        raise LaterFormatError if isinstance(version, int) and version > FORMAT_VERSION else ValueError("no version")


# Each gives None for a blank line or an unknown event, and raises ValueError for damage.
parse_journal_line: Callable[[bytes], JournalRecord | None] = _parser(JournalRecord)
parse_sidecar_line: Callable[[bytes], SidecarRecord | None] = _parser(SidecarRecord)
