"""The client's environment variables that bear on the guard."""

from collections.abc import Mapping

DISARMING_VARIABLES = {
    "CLAUDE_CODE_SIMPLE": "turns hooks off",
    "CLAUDE_CODE_SAFE_MODE": "turns hooks off",
    "CLAUDE_CODE_SKIP_PROMPT_HISTORY": "turns the transcript off",
}


def is_on(value: object) -> bool:
    """By the client's reading."""
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def disarming_variables(environment: Mapping[str, object]) -> list[str]:
    return [name for name in DISARMING_VARIABLES if is_on(environment.get(name))]


def resolve_alias(model: str, environment: Mapping[str, object]) -> str:
    """What a variable makes of an alias like `opus`, if it is one."""
    return str(environment.get(f"ANTHROPIC_DEFAULT_{model.upper().removesuffix('[1M]')}_MODEL") or model)
