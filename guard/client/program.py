"""The client as a program: where it is, and which version."""

import importlib.util
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from guard.base.errors import UsageError

OLDEST = (2, 1, 251)  # the first with switch hooks
START_TIMEOUT = 120


def find_client(named: str | None) -> str:
    """The named one, else the one on PATH, else the one that the `client` extra ships."""
    if found := shutil.which(named or "claude"):
        return str(Path(found).absolute())
    if named:
        raise UsageError(f"--claude: {named} is not a program that can be run.")
    sdk = importlib.util.find_spec("claude_agent_sdk")
    if sdk and sdk.origin and (bundled := Path(sdk.origin).parent / "_bundled/claude").exists():
        return str(bundled)
    raise UsageError(
        "there is no `claude` on PATH. Name one with --claude, or install this tool with its extra: '.[client]'."
    )


def version_problem(launcher: Sequence[str], environment: Mapping[str, str] | None = None) -> str | None:
    """Why this program can't be guarded, if it can't."""
    done = subprocess.run(
        [*launcher, "--version"], stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=START_TIMEOUT
    )
    match = re.search(rb"(\d+)\.(\d+)\.(\d+)\S* \(Claude Code\)", done.stdout)
    if not match:
        return "the command does not answer --version as Claude Code does. Name the client itself"
    version = tuple(map(int, match.groups()))
    if version < OLDEST:
        found, oldest = (".".join(map(str, numbers)) for numbers in (version, OLDEST))
        return f"Claude Code {found} is too old: it has no model switch hooks. Upgrade to {oldest} or later"
    return None
