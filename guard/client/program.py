"""The client as a program: where it is, and which version."""

import importlib.util
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from guard.base.errors import EvidenceError, UsageError

OLDEST = (2, 1, 251)  # the first with switch hooks
OLDEST_ON_THE_WIRE = (2, 1, 273)  # the first that gives each request a class
_START_TIMEOUT = 120


def find_client(named: str | None) -> str:
    """The named one, else the one on PATH, else the one that the `client` extra ships."""
    if found := shutil.which(named or "claude"):
        return str(Path(found).absolute())
    if named:
        raise UsageError(f"--claude: {named} is not a program that can be run.")
    if bundled := bundled_client():
        return bundled
    raise UsageError(
        "there is no `claude` on PATH. Name one with --claude, or install this tool with its extra: '.[client]'."
    )


def bundled_client() -> str | None:
    sdk = importlib.util.find_spec("claude_agent_sdk")
    path = Path(sdk.origin).parent / "_bundled/claude" if sdk and sdk.origin else None
    return str(path) if path and path.exists() else None


def version_of(client: str, environment: Mapping[str, str] | None = None) -> tuple[int, ...]:
    """Raises EvidenceError for a program that can't be guarded."""
    done = call_client([client, "--version"], environment)
    match = re.search(rb"(\d+)\.(\d+)\.(\d+)\S* \(Claude Code\)", done.stdout)
    if not match:
        raise EvidenceError("the command does not answer --version as Claude Code does. Name the client itself")
    version = tuple(map(int, match.groups()))
    if version < OLDEST:
        raise EvidenceError(
            f"Claude Code {dotted(version)} is too old: it has no model switch hooks. Upgrade to {dotted(OLDEST)}+"
        )
    return version


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def call_client(
    words: Sequence[str], environment: Mapping[str, str] | None, folder: str | None = None
) -> subprocess.CompletedProcess[bytes]:
    """For a question that needs no model."""
    try:
        return subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, env=environment, cwd=folder, timeout=_START_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise EvidenceError(f"the client did not start within {_START_TIMEOUT} seconds") from None
