"""Validated policies in a form that a hook can load without importing pydantic."""

from __future__ import annotations

import marshal
import os

from guard import __version__
from guard.base.codec import digest
from guard.base.files import read_bytes, replace_file
from guard.config.sources import PolicyFlags, build_policy
from guard.policy.rules import Policy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.records.state import StateDir


def freeze(policy: Policy, path: str, source: bytes = b"") -> None:
    replace_file(path, marshal.dumps((source, vars(policy))))


def thaw(path: str) -> tuple[bytes, Policy]:
    source, values = marshal.loads(read_bytes(path))
    return source, Policy(**values)


def current_policy(flags: PolicyFlags, state: StateDir) -> Policy:
    """The policy that a hook's flags name. Compared by content, so no edit is missed, whatever the clock says."""
    content = flags.read_file()
    path = f"{state.policies}/{digest(__version__ + repr(vars(flags)))[:32]}"
    try:
        source, policy = thaw(path)
        if source == content:
            return policy
    except (OSError, EOFError, ValueError, TypeError):
        pass  # only a cache
    policy = build_policy(flags, content, variables=[])
    try:
        os.makedirs(state.policies, 0o700, exist_ok=True)
        freeze(policy, path, content)
    except OSError:
        pass  # the hook fails at its first record, and by then knows whether it may block
    return policy
