"""The lines of `--output-format stream-json` and `--input-format stream-json`."""

from typing import Any

from guard.base.codec import dumps, text_of
from guard.client.transcript import SYNTHETIC

Message = dict[str, Any]

# Named one by one, so that a new key that holds the answer can't slip through.
_RESULT_FIGURES = (
    "type",
    "session_id",
    "uuid",
    "duration_ms",
    "duration_api_ms",
    "num_turns",
    "stop_reason",
    "total_cost_usd",
    "usage",
    "modelUsage",
)


def is_result(message: Message) -> bool:
    return message.get("type") == "result"


def is_init(message: Message) -> bool:
    return message.get("subtype") == "init"


def session_of(message: Message) -> str | None:
    return text_of(message, "session_id")


def reports_start_hook(message: Message) -> bool:
    """The client streams these unasked, ahead of its `init` line."""
    return message.get("type") == "system" and message.get("hook_event") == "SessionStart"


def answered_response(message: Message) -> str | None:
    """The response's ID, if this is a line of a model's response in the main conversation."""
    response = message.get("message")
    if message.get("type") != "assistant" or message.get("parent_tool_use_id") or not isinstance(response, dict):
        return None
    return None if response.get("model") == SYNTHETIC else text_of(response, "id")


def rejected_result(result: Message, reason: str) -> Message:
    """The result without its answer, and without the refused calls, whose inputs hold the weak model's work."""
    figures = {key: result[key] for key in _RESULT_FIGURES if key in result}
    errors = [reason, *(result["errors"] if isinstance(result.get("errors"), list) else ())]
    return figures | {"subtype": "error_during_execution", "is_error": True, "errors": errors, "permission_denials": []}


def prompt_line(text: str) -> bytes:
    return dumps({"type": "user", "message": {"role": "user", "content": text}}).encode() + b"\n"
