"""The client's events that the guard takes part in."""

from __future__ import annotations

from guard.client.tools import AGENT_TOOLS, FILE_TOOLS, READ_ONLY

GATE = "gate"
SWITCH_GUARD = "switch_guard"


class Event:
    def __init__(
        self, component: str, module: str, handler: str, deadline: int = 100, matcher: str | None = None
    ) -> None:
        self.component = component
        self.module = module  # named, not imported, so that a hook loads its own handler alone
        self.handler = handler
        self.deadline = deadline  # seconds; the client's timeout, on which most events fail open, is set above it
        self.matcher = matcher

    @property
    def blocks(self) -> bool:
        return self.component in (GATE, SWITCH_GUARD)


EVENTS = {
    "PreModelSwitch": Event(SWITCH_GUARD, "switch_guard", "guard_switch", deadline=20),
    "PostModelSwitch": Event("recorder", "recorder", "record_switch", deadline=20),
    "PreToolUse": Event(GATE, "gate", "gate_call", matcher=f"^(?!({'|'.join(READ_ONLY)})$)"),
    "PostToolUse": Event("hook", "call_done", "on_call_done", matcher="|".join(FILE_TOOLS + AGENT_TOOLS)),
    "SessionStart": Event("hook", "session", "on_session_start"),
    "UserPromptSubmit": Event("hook", "session", "on_prompt"),
    "PreCompact": Event("hook", "session", "on_compaction"),
    "SubagentStop": Event("seal", "turn_end", "on_stop"),
    "Stop": Event("seal", "turn_end", "on_stop"),
    "StopFailure": Event("seal", "turn_end", "on_stop"),
    "SessionEnd": Event("seal", "session", "on_session_end", deadline=40),
}
