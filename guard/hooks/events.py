"""The client's events that the guard takes part in."""

from dataclasses import dataclass

from guard.client.tools import AGENT_TOOLS, FILE_TOOLS, READ_ONLY
from guard.records.types import Component


@dataclass(frozen=True)
class HookEvent:
    component: Component
    deadline: int = 100  # seconds; the client's timeout, on which most events fail open, is set above it
    matcher: str | None = None

    @property
    def blocks(self) -> bool:
        return self.component in ("gate", "switch_guard")


GATE = HookEvent("gate", matcher=f"^(?!({'|'.join(READ_ONLY)})$)")

# All that is needed with the transcript as witness, and so what `install` registers.
EVENTS = {
    "PreModelSwitch": HookEvent("switch_guard", deadline=20),
    "PostModelSwitch": HookEvent("recorder", deadline=20),
    "PreToolUse": GATE,
    "PostToolUse": HookEvent("hook", matcher="|".join(FILE_TOOLS + AGENT_TOOLS)),
    "SessionStart": HookEvent("hook"),
    "UserPromptSubmit": HookEvent("hook"),
    "PreCompact": HookEvent("hook"),
    "SubagentStop": HookEvent("seal"),
    "Stop": HookEvent("seal"),
    "StopFailure": HookEvent("seal"),
    "SessionEnd": HookEvent("seal", deadline=40),
}
# The relay sees for itself where turns end, but not what a subagent is called.
EVENTS_BESIDE_THE_RELAY = {
    **{name: EVENTS[name] for name in ("PreModelSwitch", "PostModelSwitch", "PreToolUse", "UserPromptSubmit")},
    "SubagentStart": HookEvent("hook"),
}
ALL_EVENTS = EVENTS | EVENTS_BESIDE_THE_RELAY
