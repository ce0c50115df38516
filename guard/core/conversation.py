"""The main conversation or a subagent's, and the responses and calls in it."""

from dataclasses import dataclass, field

import msgspec

from guard.artifacts.spans import Span
from guard.base.codec import loads
from guard.judge.events import Position
from guard.policy.rules import Maker
from guard.records.halt_marks import Origin
from guard.records.types import CallRecord


@dataclass
class ModelTrack:
    """Which model a conversation is expected to be on."""

    asked: str | None = None
    served: str | None = None
    wanted: str | None = None  # by the latest request
    command_model: str | None = None  # named by a command's or skill's file, for this turn alone


@dataclass(eq=False)
class Conversation:
    session: str
    agent_id: str | None = None
    agent_type: str | None = None
    is_helper: bool = False  # it halts nothing, but below the floor it may only read
    started_by_call: bool = False
    origin: Origin | None = None
    maker: Maker | None = None  # of the latest response
    response_id: str | None = None
    responded_at: float | None = None
    calls: "list[Call]" = field(default_factory=list)  # of the latest response
    models: ModelTrack = field(default_factory=ModelTrack)

    @property
    def agent(self) -> str | None:
        """As the policy and the records name it."""
        return self.agent_type or "unknown" if self.agent_id else None


@dataclass(eq=False, slots=True)
class RunResponse:
    maker: Maker
    conversation: Conversation
    origin: Origin | None
    timestamp: str
    requested: str | None


@dataclass(eq=False, slots=True)
class Call:
    """An occurrence of a call in a response. Some gateways reuse IDs, so each occurrence admits one call only."""

    id: str
    tool: str
    given: object
    maker: Maker
    conversation: Conversation
    position: Position
    is_spent: bool = False
    # The rest is filled in if it goes through.
    record: CallRecord | None = None
    origin: Origin | None = None
    span: Span | None = None  # None if it changes nothing
    in_background: bool = False

    @property
    def arguments(self) -> object:
        return loads(self.given) if isinstance(self.given, msgspec.Raw) else self.given

    @property
    def label(self) -> str:
        return f"{self.tool} {self.record.file}" if self.record and self.record.file else self.tool


def descends(item: RunResponse | Call, number: int) -> bool:
    """Whether a rewind to before this response of the main conversation drops the item."""
    return item.origin is not None and item.origin.number >= number
