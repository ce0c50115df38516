"""What a policy must satisfy beyond its shape."""

from urllib.parse import urlsplit

from guard.base.errors import UsageError
from guard.policy.names import EFFORTS, parse, setting_in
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
    _validate_names(policy)
    _validate_choices(policy)
    if policy.pipeline != pipeline_name(policy.pipeline):
        raise PolicyError(
            "pipeline",
            f"a name has up to {_LONGEST_PIPELINE} letters, digits, dots, dashes and underscores. "
            f'Try "{pipeline_name(policy.pipeline)}".',
        )
    if policy.gate_deadline > LONGEST_GATE_DEADLINE:
        raise PolicyError("gate_deadline", 'the longest is "12h".')
    if not all(pattern and "\0" not in pattern for _, pattern in policy.artifacts):
        raise PolicyError("artifacts", "an entry is empty, or holds a NUL. Give a path or a pattern.")
    if policy.notify and not _is_web_address(policy.notify):
        raise PolicyError("notify", "give an address that starts with https:// or http://.")  # it is a secret


def refuse_unchecked_promises(policy: Policy) -> None:
    """A floor's suffix is ignored, so one like `-xhigh` would promise what nothing checks."""
    for name in [*policy.floor, *(name for rule in policy.agents.values() for name in rule.floor)]:
        if setting := setting_in(name):
            instead = f", and pass --effort {setting} or set effort" if setting in EFFORTS else ""
            raise UsageError(
                f'the floor {name} promises "{setting}", which a floor does not check. '
                f"Write {policy.canonical(name)}{instead}."
            )


def _validate_names(policy: Policy) -> None:
    for name, target in policy.names.items():
        if not parse(target):
            raise PolicyError(f'names."{name}"', f'"{target}" is not a model name that can be read. {_EXAMPLE}.')
    lists = {"floor": policy.floor, "deny": policy.deny}
    lists |= {f"agents.{agent}": rule.floor for agent, rule in policy.agents.items()}
    for key, names in lists.items():
        for name in names:
            if not policy.model(name):
                problem = f'"{name}" is not a model name that can be read. {_EXAMPLE}, or map it under [names].'
                raise PolicyError(key, problem)
    if not all(policy.allow):
        raise PolicyError("allow", "an entry is empty.")


def _validate_choices(policy: Policy) -> None:
    choices: dict[str, tuple[str | None, tuple[str, ...]]] = {
        "mode": (policy.mode, ("enforce", "observe")),
        "witness": (policy.witness, ("auto", "relay", "transcript")),
        "cost.over_limit": (policy.over_limit, ("deny", "ask")),
        "effort": (policy.effort, EFFORTS),
    }
    choices |= {f"agents.{agent}.effort": (rule.effort, EFFORTS) for agent, rule in policy.agents.items()}
    for key, (value, known) in choices.items():
        if value is not None and value not in known:
            raise PolicyError(key, f'"{value}" is not known. Write one of: {", ".join(known)}.')


def _is_web_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
