"""What a policy must satisfy beyond its shape."""

from __future__ import annotations

from guard.base.errors import UsageError
from guard.policy.names import parse
from guard.policy.rules import LONGEST_GATE_DEADLINE, Policy

_LONGEST_PIPELINE = 64
_EXAMPLE = 'Write it like "claude-opus-5" or "opus"'


class PolicyError(UsageError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key = key
        self.problem = problem


def pipeline_name(text: str) -> str:
    """The nearest name that is safe as a label and as a folder."""
    safe = "".join(char if char.isalnum() or char in "._-" else "-" for char in text)
    return safe.encode()[:_LONGEST_PIPELINE].decode(errors="ignore").lstrip(".-") or "default"


def validate(policy: Policy) -> None:
    for name, target in policy.names.items():
        if not parse(target):
            raise PolicyError(f'names."{name}"', f'"{target}" is not a model name that can be read. {_EXAMPLE}.')
    lists = {"floor": policy.floor, "allow": policy.allow, "deny": policy.deny}
    lists |= {f"agents.{agent}": rule["floor"] for agent, rule in policy.agents.items()}
    for key, names in lists.items():
        for name in names:
            if not policy.model(name):
                problem = f'"{name}" is not a model name that can be read. {_EXAMPLE}, or map it under [names].'
                raise PolicyError(key, problem)
    if policy.mode not in ("enforce", "observe"):
        raise PolicyError("mode", f'"{policy.mode}" is not a mode. Write "enforce" or "observe".')
    if policy.over_limit not in ("deny", "ask"):
        raise PolicyError("cost.over_limit", f'"{policy.over_limit}" is not known. Write "deny" or "ask".')
    if policy.pipeline != pipeline_name(policy.pipeline):
        raise PolicyError(
            "pipeline",
            f"a name has up to {_LONGEST_PIPELINE} letters, digits, dots, dashes and underscores. "
            f'Try "{pipeline_name(policy.pipeline)}".',
        )
    if policy.gate_deadline > LONGEST_GATE_DEADLINE:
        raise PolicyError("gate_deadline", 'the longest is "12h".')
    if not all(pattern and "\0" not in pattern for _, pattern in policy.artifacts):
        raise PolicyError("artifacts", "an entry is empty, or holds a NUL. Give a path or a glob.")
