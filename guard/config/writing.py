"""A policy's rules as a policy file."""

import json

from guard.policy.rules import Policy


def as_toml(policy: Policy) -> str:
    """Without the artifacts, which belong to a folder."""
    rules = {key: getattr(policy, key) for key in ("floor", "allow", "deny", "mode", "pipeline", "names", "agents")}
    cost = {"max_switch_usd": policy.max_switch_usd, "over_limit": policy.over_limit}
    rules["cost"] = {key: value for key, value in cost.items() if value is not None}
    return "".join(f"{key} = {_value(value)}\n" for key, value in rules.items())


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_value(key)} = {_value(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)  # TOML's strings, numbers and lists are JSON's
