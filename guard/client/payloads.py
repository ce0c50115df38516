"""What the client sends a hook, and what a hook may answer."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from guard.base.codec import dumps, object_in, text_of
from guard.base.errors import EvidenceError
from guard.base.text import printable

# A gate that fails says this. The client copies it into the transcript, where it is found even if the gate could reach
# nobody.
GATE_FAILED = "the gate failed"
LARGEST_PAYLOAD = 64 << 20
_LARGEST_COST = 1e9
_SOURCES = ("command", "picker", "sdk", "auto", "resume")
# One published description has `reason` in place of `source`.
_REASONS = {"user_request": "command", "session_resume": "resume", "auto_recovery": "auto", "fallback": "auto"}


@dataclass(frozen=True)
class Switch:
    before: str | None
    after: str
    source: str
    cause: str | None = None
    usd: float | None = None
    requested: str | None = None  # as the user typed it


@dataclass(frozen=True)
class ToolUse:
    id: str
    tool: str
    arguments: object


class Payload:
    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields
        self.event = _required(fields, "hook_event_name")
        self.session = text_of(fields, "session_id") or ""
        self.prompt_id = text_of(fields, "prompt_id")
        self.agent_id = text_of(fields, "agent_id")
        self.agent_type = text_of(fields, "agent_type")  # a main conversation that was started with --agent has one too
        self.folder = text_of(fields, "cwd")
        self.source = text_of(fields, "source") or text_of(fields, "reason")
        self.prompt = text_of(fields, "prompt") or ""
        self.answer = text_of(fields, "last_assistant_message")

    @classmethod
    def parse(cls, data: bytes) -> Self:
        if len(data) > LARGEST_PAYLOAD:
            raise EvidenceError("the hook's payload is larger than 64 MiB")
        if (fields := object_in(data)) is None:
            raise EvidenceError("the hook's payload is not a JSON object")
        return cls(fields)

    def transcript(self, project: str) -> str:
        """A relative CLAUDE_CONFIG_DIR starts at the project, whereas a hook's folder follows the agent's `cd`."""
        return os.path.join(project, _required(self._fields, "transcript_path"))

    @property
    def subagent_type(self) -> str | None:
        return self.agent_type if self.agent_id else None

    @property
    def is_notification(self) -> bool:
        """The client tells the agent of finished background work through a prompt of its own."""
        return self.prompt.lstrip().startswith("<task-notification>")

    @property
    def begins_afresh(self) -> bool:
        """It starts a session or a prompt, and is not a step within a turn."""
        is_prompt = self.event == "UserPromptSubmit" and not self.is_notification
        return is_prompt or (self.event == "SessionStart" and self.source != "compact")

    @property
    def in_plan_mode(self) -> bool:
        return self._fields.get("permission_mode") == "plan"

    @property
    def has_background_tasks(self) -> bool:
        return bool(self._fields.get("background_tasks"))

    def tool_use(self) -> ToolUse:
        fields = self._fields
        return ToolUse(_required(fields, "tool_use_id"), _required(fields, "tool_name"), fields.get("tool_input"))

    def switch(self) -> Switch:
        default = "command" if self.event == "PreModelSwitch" else "auto"
        usd = self._fields.get("estimated_cache_write_usd")
        return Switch(
            text_of(self._fields, "from_model"),
            _required(self._fields, "to_model"),
            self.source if self.source in _SOURCES else _REASONS.get(self.source or "", default),
            usd=float(usd) if isinstance(usd, int | float) and 0 <= usd < _LARGEST_COST else None,
            requested=text_of(self._fields, "requested_model"),
        )


class Reply(NamedTuple):
    """With no arguments: no decision, so the user's own permission rules still apply."""

    status: int = 0
    stdout: str = ""
    stderr: str = ""

    def encoded(self) -> tuple[int, bytes, bytes]:
        return self.status, self.stdout.encode(), self.stderr.encode(errors="backslashreplace")

    @classmethod
    def refuse(cls, reason: str, status: int = 2) -> Self:
        """The JSON gives the reason. Without it, the client would show the hook's whole command."""
        return cls(status, dumps({"decision": "block", "reason": signed(reason)}), signed(reason))

    @classmethod
    def halt(cls, reason: str) -> Self:
        line = signed(reason)
        return cls(2, dumps({"decision": "block", "reason": line, "continue": False, "stopReason": line}), line)

    @classmethod
    def end_turn(cls, reason: str) -> Self:
        return cls(0, dumps({"continue": False, "stopReason": signed(reason)}), signed(reason))

    @classmethod
    def ask(cls, reason: str) -> Self:
        decision = {"permissionDecision": "ask", "permissionDecisionReason": signed(reason)}
        return cls(0, dumps({"hookSpecificOutput": {"hookEventName": "PreModelSwitch", **decision}}))

    @classmethod
    def tell_agent(cls, message: str) -> Self:
        return cls(0, signed(message))

    @classmethod
    def tell_user(cls, message: str) -> Self:
        return cls(0, dumps({"systemMessage": signed(message)}), signed(message))


def reports_gate_failure(error: str) -> bool:
    """Of a call's result. 2.1.251 gives a hook's reason as it is, and 2.1.358 puts the event's name first."""
    mark = signed(GATE_FAILED)
    return error.startswith(mark) or ("PreToolUse:" in error[:40] and mark in error)


def signed(text: str) -> str:
    return f"model-floor: {printable(text)}"


def _required(fields: dict[str, Any], key: str) -> str:
    value = text_of(fields, key)
    if value is None:
        raise EvidenceError(f"the hook's payload has no {key}")
    return value
