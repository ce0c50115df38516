"""What a witness reports of one conversation, in order. The relay and the transcript speak in the same events."""

from typing import NamedTuple

import msgspec

REFUSAL = "refusal"
HANDOVER = "api_handover"


class Position(NamedTuple):
    """Where something stands in a transcript."""

    line: str | None = None
    parent: str | None = None


class Event(msgspec.Struct, gc=False):
    """A `timestamp` is empty for what is happening now."""


class Response(Event):
    """A model began to serve a response. After a handover, one response has two."""

    id: str
    model: str
    effort: str
    requested: str | None = None
    handed_over_by: str | None = None
    timestamp: str = ""
    position: Position = Position()


class Call(Event):
    """The latest response asks for a tool."""

    id: str
    tool: str
    arguments: object  # perhaps still `msgspec.Raw`, since few are ever looked at
    position: Position = Position()


class CallEnded(Event):
    id: str
    error: str | None = None
    denied: bool = False  # a permission rule, a hook or a person kept it from running
    goes_on: bool = False  # in the background
    timestamp: str = ""


class BackgroundEnded(Event):
    id: str
    timestamp: str = ""


class Fallback(Event):
    """The client changed model by itself."""

    before: str | None
    after: str
    cause: str


class Advice(Event):
    """The API let the model consult another, which is named but not judged."""

    model: str


class Prompt(Event):
    """A turn begins, or the client adds to it."""

    timestamp: str = ""


class Text(Event):
    """A block of text in a response, or the client's own in place of one."""

    text: msgspec.Raw
    ends_turn: bool


class TurnStopped(Event):
    """A hook ended the turn."""


class AgentModel(Event):
    """The model that a subagent was started on. With no ID, it is this conversation's own."""

    model: str | None
    agent_id: str | None


class CommandModel(Event):
    """The model that a command's or skill's file names."""

    model: str


class ClientError(Event):
    """The client's own message about a failed request."""

    message: str
