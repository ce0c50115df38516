"""A policy's rules as a policy file."""

import json
from dataclasses import asdict

from guard.policy.rules import Policy

_KEYS = ("floor", "allow", "deny", "effort", "mode", "pipeline", "witness", "trust_gateway", "names", "agents")


def as_toml(policy: Policy) -> str:
    """Without what belongs to one job: its artifacts, retries and notifications."""
    values = asdict(policy)
    rules = {key: values[key] for key in _KEYS} | {
        "cost": {key: values[key] for key in ("max_switch_usd", "over_limit")}
    }
    return "\n".join(_entries(rules)) + "\n"


def _entries(table: dict[str, object]) -> list[str]:
    return [f"{_value(key)} = {_value(value)}" for key, value in table.items() if value is not None]


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_entries(value)) + "}"
    return json.dumps(value, ensure_ascii=False)  # TOML's strings, numbers and lists are JSON's
