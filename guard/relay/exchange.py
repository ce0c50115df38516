"""What the relay reports of a request and its response, and what it may be told to do."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Protocol


@dataclass(frozen=True)
class Request:
    """A request for a model's response. Each field is None if the client did not say."""

    model: str | None = None
    effort: str | None = None
    session: str | None = None
    request_class: str | None = None  # main, subagent, workflow, compaction or auxiliary
    agent_id: str | None = None
    agent_type: str | None = None
    refused_by: str | None = None  # the model whose safeguard refusal this request follows
    client_version: str | None = None


@dataclass(frozen=True)
class Opening:
    """What a response says of itself before its first word."""

    response_id: str | None
    model: str | None
    handed_over_by: str | None = None
    from_litellm: bool = False
    litellm_model: str | None = None  # the deployment that LiteLLM's header names


class Go(Enum):
    ON = "pass it to the client"
    AGAIN = "drop it, and send the same request again"


@dataclass(frozen=True)
class Refuse:
    """The client gets an error with this message in place of the rest, on which it neither retries nor falls back."""

    message: str


Decision = Go | Refuse


class Exchange(Protocol):
    """One request's side of the judge. The relay asks before the client sees the bytes concerned.

    A method may block, to wait before a retry. `Go.AGAIN` is allowed only while the client has seen nothing.
    """

    may_repeat: bool  # if so, the opening waits for the first block, since an overload often comes between them

    def sending(self) -> Decision:
        """Before the request goes upstream for the first time."""

    def failed(self, status: int) -> Decision:
        """An error status, or an error event before the client has seen anything: 529 for an overload."""

    def opened(self, opening: Opening) -> Decision: ...

    def handed_over(self, model: str, *, can_repeat: bool) -> Decision:
        """Another model serves the rest of the response."""

    def called(self, call_id: str, tool: str, arguments: object) -> Decision:
        """A tool call is complete. The client starts it once it sees the block's end."""

    def advised(self, model: str) -> Decision: ...

    def declined(self) -> Decision:
        """A safeguard ended the response, on which the client may fall back."""

    def unreadable(self, reason: str) -> Decision:
        """A successful response can't be read. `Go.ON` passes the rest unread."""


Witness = Callable[[Request], Exchange]
