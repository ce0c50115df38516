"""From a transcript's lines to events: the one reader, for a run in progress and for the audit."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Raw

from guard.base.codec import dumps, loads, text_of
from guard.base.errors import EvidenceError
from guard.client.lines import Block, Line, Message, Named, Outcome, decode_line
from guard.judge import events
from guard.judge.events import REFUSAL, Event, Position
from guard.policy.names import NO_EFFORT

WRITE_LAG = 0.15  # seconds; the client writes its transcript every 100 ms
SYNTHETIC = "<synthetic>"  # the client's own text, not a model's
DAMAGED = "a line of the transcript is damaged"
NAMELESS = "a response does not say which model served it. Have the gateway return `model`"
# No other type of line shows a prompt, a response, a result or a fallback.
TURN_KINDS = frozenset(("assistant", "user", "system", "progress"))

_FINISHED_TASK = re.compile(rb"<task-notification>.*?<tool-use-id>([^<]+)</tool-use-id>.*?<status>")


class Reader:
    """For one conversation, line after line."""

    def __init__(self) -> None:
        self.current: tuple[str, str] | None = None  # the ID and first model of the response being read
        self._models: list[str] = []  # all that have served it
        self._effort: str | int | None = None

    def events(self, line: Line | None) -> Iterator[Event]:
        """Raises EvidenceError for None, which is a line that could not be decoded, and for a broken response."""
        if line is None:
            raise EvidenceError(DAMAGED)
        if self.current and line.type == "user" and line.is_prompt:
            self.current = None  # some gateways give every response one ID
        return self._assistant(line) if line.type == "assistant" else _OTHER_KINDS.get(line.type, _nothing)(line)

    def begins_response(self, name: str, model: str, effort: str | int | None) -> bool:
        """One response has several lines. The ID alone won't do, as some gateways give every response the same."""
        if self.current == (name, model) and self._effort == effort:
            return False
        self.current, self._models, self._effort = (name, model), [model], effort
        return True

    def _assistant(self, line: Line) -> Iterator[Event]:
        message = line.message
        if not message or not message.model:
            raise EvidenceError(NAMELESS if message and message.content else DAMAGED)
        if message.model == SYNTHETIC:
            yield from _synthetic(line)
            return
        blocks, model, name = line.blocks, message.model, _required(message.id or line.uuid)
        position = Position(line.uuid, line.parent_uuid)
        if self.begins_response(name, model, line.effort):
            # After a handover before any output, `model` already names the second model.
            handed_over = blocks and blocks[0].type == "fallback" and _model_of(blocks[0].after) == model
            yield _response(line, name, model, _model_of(blocks[0].before) if handed_over else None, position)
        for block in blocks:
            if block.type == "tool_use":
                yield events.Call(_required(block.id), _required(block.name), block.input, position)
            elif block.type == "text":
                yield events.Text(block.text, message.stop_reason != "tool_use")
            elif block.type == "fallback":  # `model` goes on naming the first
                yield from self._hand_over(line, name, _required(_model_of(block.after)), position)
        if message.usage and message.usage.iterations:
            yield from self._other_models(line, name, message.usage.iterations, position)

    def _other_models(self, line: Line, name: str, iterations: list[Named], position: Position) -> Iterator[Event]:
        for iteration in iterations:
            if iteration.type == "fallback_message" and iteration.model:
                yield from self._hand_over(line, name, _required(iteration.model), position)
            elif iteration.type == "advisor_message" and iteration.model:
                yield events.Advice(str(iteration.model))

    def _hand_over(self, line: Line, response_id: str, model: str, position: Position) -> Iterator[Event]:
        if model not in self._models:
            self._models.append(model)
            yield _response(line, response_id, model, self._models[-2], position)


def _response(line: Line, name: str, model: str, handed_over_by: str | None, position: Position) -> events.Response:
    effort = str(line.effort or NO_EFFORT)
    return events.Response(name, model, effort, line.requested_model, handed_over_by, line.timestamp or "", position)


def _synthetic(line: Line) -> Iterator[Event]:
    for block in line.blocks:
        if block.type == "text":
            yield events.Text(block.text, True)
            if line.is_api_error_message:
                yield events.ClientError(str(_value(block.text)))


def _user(line: Line) -> Iterator[Event]:
    results = [block for block in line.blocks if block.type == "tool_result"]
    outcome = line.tool_use_result
    details = outcome if isinstance(outcome, Outcome) else Outcome()
    if isinstance(details.agent_id, str):
        model = details.resolved_model
        yield events.AgentModel(model if isinstance(model, str) else None, details.agent_id)
    denied = len(results) == 1 and isinstance(outcome, str) and _never_ran(line.tool_denial_kind or "", outcome)
    for block in results:
        error = str(_value(block.content)) if block.is_error else None
        goes_on = bool(details.background_task_id)
        yield events.CallEnded(str(block.tool_use_id or ""), error, denied, goes_on, line.timestamp or "")
    if not results:
        yield events.Prompt(line.timestamp or "")


def _never_ran(denial: str, message: str) -> bool:
    """The kind alone won't do: a call that is interrupted, or that a plugin rejects once it has run, has one too."""
    if denial == "permission-rule":
        return message.startswith(("Error: Permission to ", "Error: PreToolUse:", "Error: model-floor: "))
    return (denial == "user-rejected" or denial.startswith("automode-")) and message.startswith("Error: ")


def _system(line: Line) -> Iterator[Event]:
    if line.fallback_model:
        subtype = str(line.subtype).removeprefix("model_").removesuffix("_fallback")
        cause = REFUSAL if subtype == REFUSAL else line.trigger or subtype
        yield events.Fallback(line.original_model, line.fallback_model, cause[:64])


def _attachment(line: Line) -> Iterator[Event]:
    match _value(line.attachment):
        case {"type": "model", "identity": {"modelId": str(model)}}:  # not on 2.1.251
            yield events.AgentModel(model, None)
        case {"type": "command_permissions", "model": str(model)}:
            yield events.CommandModel(model)
        case {"type": "hook_stopped_continuation"}:
            yield events.TurnStopped()


def _queued(line: Line) -> Iterator[Event]:
    if finished := _FINISHED_TASK.search(bytes(line.content)[:2000]):
        yield events.BackgroundEnded(finished[1].decode(errors="replace"), line.timestamp or "")


def _nothing(_: Line) -> Iterator[Event]:
    return iter(())


_OTHER_KINDS: dict[str | None, Callable[[Line], Iterator[Event]]] = {
    "user": _user,
    "system": _system,
    "attachment": _attachment,
    "queue-operation": _queued,
}


def _model_of(side: object) -> str | None:
    return text_of(side, "model") if isinstance(side, dict) else None


def _required(name: object) -> str:
    if not name or not isinstance(name, str):
        raise EvidenceError(DAMAGED)
    return name


def _value(raw: Raw) -> Any:
    try:
        try:
            return loads(raw)
        except UnicodeDecodeError:
            return loads(str(raw, errors="replace").encode())
    except ValueError:
        raise EvidenceError(DAMAGED) from None


def subagent_line(line: Line) -> tuple[str, Line | None] | None:
    """Older clients copy a subagent's lines into its parent's `progress` lines. Returns its ID and the copy."""
    match _value(line.data):
        case {"type": "agent_progress", "message": dict(copy)} as data:
            return text_of(data, "agentId") or line.parent_call or "", decode_line(dumps(copy).encode())
    return None


def arguments_of(given: object) -> dict[str, Any]:
    arguments = _value(given) if isinstance(given, Raw) else given
    return arguments if isinstance(arguments, dict) else {}


def succeeded_call(line: Line) -> str | None:
    """The ID of a call, if the line says no more than that it went well."""
    outcome, content = line.tool_use_result, line.message and line.message.content
    if type(content) is not list or len(content) != 1 or (type(outcome) is Outcome and outcome.agent_id):
        return None
    block = content[0]
    is_plain = block.type == "tool_result" and not (block.is_error or line.tool_denial_kind)
    return block.tool_use_id if is_plain and type(block.tool_use_id) is str else None


def plain_block(message: Message) -> Block | None:
    """A response's text, thinking or call, if the line holds that alone: no handover, no advisor and no flaw."""
    if type(message.content) is not list or len(message.content) != 1:
        return None
    for iteration in (message.usage and message.usage.iterations) or ():
        if iteration.type != "message":
            return None
    block = message.content[0]
    if block.type == "tool_use":
        return block if block.id and block.name and type(block.id) is type(block.name) is str else None
    return block if block.type in ("text", "thinking") else None
