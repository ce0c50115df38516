"""Running git. A question takes no lock and leaves the index as it is, and no hook of the user's runs."""

import os
import subprocess
from collections.abc import Iterable, Mapping

from guard.base.errors import GuardError


class GitError(GuardError):
    """git is missing, or failed."""


def git(
    folder: str, *arguments: str, feed: bytes = b"", env: Mapping[str, str] = {}, settings: Iterable[str] = ()
) -> bytes:
    options = [word for setting in ("core.hooksPath=/dev/null", *settings) for word in ("-c", setting)]
    variables = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1", **env}
    try:
        done = subprocess.run(
            ["git", *options, "-C", folder, *arguments], input=feed, capture_output=True, env=variables
        )
    except OSError as error:
        raise GitError(f"git can't be started: {error.strerror}. Is it on PATH?") from None
    if done.returncode:
        raise GitError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


def git_line(folder: str, *arguments: str) -> str:
    return os.fsdecode(git(folder, *arguments)).removesuffix("\n")


def joined(fields: Iterable[str]) -> bytes:
    """As git's `-z` reads them."""
    return os.fsencode("".join(field + "\0" for field in fields))


def separated(output: bytes) -> list[str]:
    """As git's `-z` writes them."""
    return os.fsdecode(output).split("\0")[:-1]
