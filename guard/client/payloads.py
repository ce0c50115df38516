"""What the client sends a hook, and what a hook may answer."""

from __future__ import annotations

import os

from guard.base.codec import dumps, object_in
from guard.base.errors import EvidenceError
from guard.base.text import printable
from guard.client.tools import target_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

# A gate that fails says this. The client copies it into the transcript, so it is found even if the gate could write
# nothing itself.
GATE_FAILED = "the gate failed"
LARGEST_PAYLOAD = 64 << 20
_LARGEST_COST = 1e9
_SOURCES = ("command", "picker", "sdk", "auto", "resume")
# One published description has `reason` in place of `source`.
_REASONS = {"user_request": "command", "session_resume": "resume", "auto_recovery": "auto", "fallback": "auto"}


class Payload:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.event = self.required("hook_event_name")
        self.session = self.text("session_id") or ""
        self.prompt_id = self.text("prompt_id")
        self.agent_id = self.text("agent_id")
        # A main conversation started with --agent has a type too, but it is no subagent.
        self.agent_type = self.text("agent_type") if self.agent_id else None

    @classmethod
    def read(cls, stream: BinaryIO) -> Payload:
        data = stream.read(LARGEST_PAYLOAD + 1)
        if len(data) > LARGEST_PAYLOAD:
            raise EvidenceError("the hook's payload is larger than 64 MiB")
        fields = object_in(data)
        if fields is None:
            raise EvidenceError("the hook's payload is not a JSON object")
        return cls(fields)

    def text(self, key: str) -> str | None:
        value = self.fields.get(key)
        return value if isinstance(value, str) and value else None

    @property
    def transcript(self) -> str:
        """A relative CLAUDE_CONFIG_DIR starts at the project, whereas a hook's folder follows the agent's `cd`."""
        return os.path.join(os.environ.get("CLAUDE_PROJECT_DIR", ""), self.required("transcript_path"))

    @property
    def is_notification(self) -> bool:
        """The client tells the agent of finished background work through a prompt of its own."""
        return (self.text("prompt") or "").lstrip().startswith("<task-notification>")

    @property
    def is_command(self) -> bool:
        """A command's file may hold shell lines, which run with no tool call."""
        return (self.text("prompt") or "").startswith("/")

    def required(self, key: str) -> str:
        value = self.text(key)
        if value is None:
            raise EvidenceError(f"the hook's payload has no {key}")
        return value


class ToolUse:
    def __init__(self, payload: Payload) -> None:
        self.tool = payload.required("tool_name")
        self.arguments = payload.fields.get("tool_input")
        target = target_of(self.tool, self.arguments)
        self.path = os.path.join(payload.text("cwd") or "", os.path.expanduser(target)) if target else None

    def argument(self, key: str) -> str | None:
        value = self.arguments.get(key) if isinstance(self.arguments, dict) else None
        return value if isinstance(value, str) else None


class Switch:
    def __init__(
        self, before: str | None, after: str, source: str, cause: str | None = None, usd: float | None = None
    ) -> None:
        self.before = before
        self.after = after
        self.source = source
        self.cause = cause
        self.usd = usd

    @classmethod
    def announced(cls, payload: Payload) -> Switch:
        source = payload.text("source") or payload.text("reason") or ""
        default = "command" if payload.event == "PreModelSwitch" else "auto"
        usd = payload.fields.get("estimated_cache_write_usd")
        return cls(
            payload.text("from_model"),
            payload.required("to_model"),
            source if source in _SOURCES else _REASONS.get(source, default),
            usd=float(usd) if isinstance(usd, int | float) and 0 <= usd < _LARGEST_COST else None,
        )


class Reply:
    """With no arguments: no decision, so the user's own permission rules still apply."""

    def __init__(self, status: int = 0, stdout: str = "", stderr: str = "") -> None:
        self.status = status
        self.stdout = stdout
        self.stderr = stderr

    @property
    def parts(self) -> tuple[int, str, str]:
        return self.status, self.stdout, self.stderr

    @classmethod
    def refuse(cls, reason: str, status: int = 2) -> Reply:
        """The JSON gives the reason. Without it, the client would show the hook's whole command."""
        return cls(status, dumps({"decision": "block", "reason": _line(reason)}), _line(reason))

    @classmethod
    def halt(cls, reason: str) -> Reply:
        line = _line(reason)
        return cls(2, dumps({"decision": "block", "reason": line, "continue": False, "stopReason": line}), line)

    @classmethod
    def end_turn(cls, reason: str) -> Reply:
        return cls(0, dumps({"continue": False, "stopReason": _line(reason)}), _line(reason))

    @classmethod
    def ask(cls, reason: str) -> Reply:
        decision = {"permissionDecision": "ask", "permissionDecisionReason": _line(reason)}
        return cls(0, dumps({"hookSpecificOutput": {"hookEventName": "PreModelSwitch", **decision}}))

    @classmethod
    def tell_agent(cls, news: str) -> Reply:
        return cls(0, _line(news))

    @classmethod
    def tell_user(cls, news: str) -> Reply:
        return cls(0, dumps({"systemMessage": _line(news)}), _line(news))


def reports_gate_failure(error: str) -> bool:
    """Of a call's result. 2.1.251 gives a hook's reason as it is, and 2.1.358 puts the event's name first."""
    mark = _line(GATE_FAILED)
    return error.startswith(mark) or ("PreToolUse:" in error[:40] and mark in error)


def _line(text: str) -> str:
    return f"model-floor: {printable(text)}"
