"""The dictionaries that a ledger holds. Only the type checker imports this."""

from typing import TypedDict

from guard.records.verdict_type import Verdict


class Origin(TypedDict):
    """The response of the main conversation that a response or call descends from: where a rewind would cut."""

    number: int
    session: str
    uuid: str | None
    parent: str | None
    timestamp: str


class OpenCall(TypedDict):
    """An occurrence of a call in a transcript that has no result yet."""

    id: str
    line: str
    tool: str
    model: str
    arguments: object
    path: str | None  # a file tool's target
    recorded: bool


class Fault(TypedDict):
    verdict: Verdict
    reason: str
    origin: Origin | None  # set when a lost stream is the cause


class Session(TypedDict):
    path: str
    since: str  # lines older than this, at the head of a copied file, belong to earlier runs
    copied: bool
    prompted: bool
