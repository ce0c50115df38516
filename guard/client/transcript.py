"""The one reader of transcript entries, for the gate, the seal and the audit."""

from __future__ import annotations

from guard.base.errors import EvidenceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Entry = dict[str, "Any"]

LONGEST_LINE = 128 << 20
WRITE_LAG = 0.15  # seconds; the client writes its transcript every 100 ms
SYNTHETIC = "<synthetic>"  # the client's own text, not a model's
REFUSAL = "refusal"
HANDOVER = "api_handover"
_DAMAGED = "a line of the transcript is damaged"


class Listener:
    """Receives what a transcript shows, in order."""

    def response(self, entry: Entry, response_id: str, model: str, handed_over_by: str | None) -> None:
        """A model began to serve a response. After a handover, one response has two."""

    def call(self, entry: Entry, call_id: str, tool: str, arguments: object, model: str) -> None:
        """A tool call, with the model that produced it."""

    def text(self, text: str, ends_turn: bool) -> None:
        """A block of text in a response, or the client's own in place of one."""

    def denied(self, call_id: str) -> None:
        """A permission rule, a hook or a person kept a call from running. Its result follows."""

    def result(self, call_id: str, error: str | None) -> None:
        """A call has ended, well or not."""

    def prompt(self) -> None:
        """A user line that holds no result."""

    def agent_model(self, model: str, agent_id: str | None) -> None:
        """The model that a subagent was started on. With no ID, it is this transcript's own."""

    def command_model(self, model: str) -> None:
        """The model that a command's or skill's file names."""

    def fallback(self, before: str | None, after: str, cause: str) -> None:
        """The client says that it fell back, and why."""

    def client_error(self, message: str) -> None:
        """The client's own message about a failed request."""


class Reader:
    """Its attributes are plain values, so that the gate can put it aside between calls."""

    def __init__(self) -> None:
        self.current: tuple[str, str] | None = None  # the ID and model of the response being read
        self.models: list[str] = []  # all that have served it
        self.serving = ""

    def read(self, entry: Entry | None, listener: Listener) -> None:
        """Raises EvidenceError for None, which is a line that could not be decoded, and for a broken response."""
        if entry is None:
            raise EvidenceError(_DAMAGED)
        try:
            kind = entry.get("type")
            if kind == "assistant":
                self._assistant(entry, listener)
            elif kind == "user":
                _user(entry, listener)
            elif kind == "system":
                _system(entry, listener)
            elif kind == "attachment":
                _attachment(entry.get("attachment"), listener)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise EvidenceError(_DAMAGED) from None

    def _assistant(self, entry: Entry, listener: Listener) -> None:
        message = entry["message"]
        model, blocks = _name(message["model"]), message.get("content") or []
        if isinstance(blocks, str):
            blocks = [{"type": "text", "text": blocks}]
        if model == SYNTHETIC:
            for block in blocks:
                if block.get("type") == "text":
                    listener.text(block.get("text", ""), True)
                    if entry.get("isApiErrorMessage"):
                        listener.client_error(block.get("text", ""))
            return
        response_id = str(message.get("id") or entry["uuid"])
        if self.current != (response_id, model):
            self.current, self.models, self.serving = (response_id, model), [model], model
            listener.response(entry, response_id, model, None)
        for block in blocks:
            kind = block.get("type")
            if kind == "tool_use":
                listener.call(entry, _name(block["id"]), _name(block["name"]), block.get("input"), self.serving)
            elif kind == "text":
                listener.text(block.get("text", ""), message.get("stop_reason") != "tool_use")
            elif kind == "fallback":  # `message.model` goes on naming the first model
                self.serving = _name(block["to"]["model"])
                self._hand_over(entry, response_id, self.serving, listener)
        for iteration in (message.get("usage") or {}).get("iterations") or ():
            if iteration.get("type") == "fallback_message" and iteration.get("model"):
                self._hand_over(entry, response_id, _name(iteration["model"]), listener)

    def _hand_over(self, entry: Entry, response_id: str, model: str, listener: Listener) -> None:
        if model not in self.models:
            self.models.append(model)
            listener.response(entry, response_id, model, self.models[-2])


def text_of(entry: Entry, key: str) -> str | None:
    value = entry.get(key)
    return value if isinstance(value, str) and value else None


def is_prompt(entry: Entry) -> bool:
    """Whether a person or a host began a turn here. Meta lines are the client's own additions to a turn."""
    if entry.get("type") != "user" or entry.get("isMeta") or entry.get("isCompactSummary"):
        return False
    return not _results(entry)


def _system(entry: Entry, listener: Listener) -> None:
    subtype = str(entry.get("subtype")).removeprefix("model_").removesuffix("_fallback")
    if after := text_of(entry, "fallbackModel"):
        cause = REFUSAL if subtype == REFUSAL else str(entry.get("trigger") or subtype)
        listener.fallback(text_of(entry, "originalModel"), after, cause[:64])


def _attachment(attachment: object, listener: Listener) -> None:
    match attachment:
        case {"type": "model", "identity": {"modelId": str(model)}}:  # not on 2.1.251
            listener.agent_model(model, None)
        case {"type": "command_permissions", "model": str(model)}:
            listener.command_model(model)


def _user(entry: Entry, listener: Listener) -> None:
    results = _results(entry)
    match entry.get("toolUseResult"):
        case {"agentId": str(agent_id), "resolvedModel": str(model)}:
            listener.agent_model(model, agent_id)
        case str(message) if len(results) == 1 and _never_ran(str(entry.get("toolDenialKind")), message):
            listener.denied(str(results[0].get("tool_use_id")))
    for block in results:
        listener.result(str(block.get("tool_use_id")), str(block.get("content")) if block.get("is_error") else None)
    if not results:
        listener.prompt()


def _never_ran(denial: str, message: str) -> bool:
    """The kind alone won't do: a call that is interrupted, or that a plugin rejects once it has run, has one too."""
    if denial == "permission-rule":
        return message.startswith(("Error: Permission to ", "Error: PreToolUse:"))
    return (denial == "user-rejected" or denial.startswith("automode-")) and message.startswith("Error: ")


def _results(entry: Entry) -> list[Entry]:
    message = entry.get("message")
    blocks = message.get("content") if isinstance(message, dict) else None
    if not isinstance(blocks, list):
        return []
    return [block for block in blocks if isinstance(block, dict) and block.get("type") == "tool_result"]


def _name(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("not a name")
    return value
