"""The client's environment variables that bear on the guard."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

DISARMING_VARIABLES = {
    "CLAUDE_CODE_SIMPLE": "turns hooks off",
    "CLAUDE_CODE_SAFE_MODE": "turns hooks off",
    "CLAUDE_CODE_SKIP_PROMPT_HISTORY": "turns the transcript off",
}


def disarming_variables(environment: Mapping[str, object]) -> list[str]:
    """Those that are on, by the client's reading of a value."""
    truthy = ("1", "true", "yes", "on")
    return [name for name in DISARMING_VARIABLES if str(environment.get(name, "")).strip().lower() in truthy]


def resolve_alias(model: str, environment: Mapping[str, object]) -> str:
    """What a variable makes of an alias like `opus`, if it is one."""
    return str(environment.get(f"ANTHROPIC_DEFAULT_{model.upper().removesuffix('[1M]')}_MODEL") or model)
