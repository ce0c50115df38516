"""Validated policies in a form that a hook can load without importing pydantic."""

from __future__ import annotations

import marshal

from guard import __version__
from guard.base.codec import digest
from guard.base.files import read_bytes, replace_file
from guard.config.sources import PolicyFlags, build_policy, load_policy, policy_variables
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
    """From the flags alone. The file is compared by content, so no edit is missed, whatever the clock says."""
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
        freeze(policy, path, content)
    except OSError:
        pass  # no state folder yet, or none that can be written, which is for the first record to report
    return policy


def command_policy(flags: PolicyFlags, state: StateDir) -> Policy:
    """As `load_policy`, but quick when the file has been seen before."""
    flags = flags.with_default_file()
    return current_policy(flags, state) if flags.config and not policy_variables() else load_policy(flags)
