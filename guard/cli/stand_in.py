"""`model-floor-claude`, which stands in for the client where a host starts that itself."""

import os
import shutil
import sys

from guard.base.errors import UsageError
from guard.cli.main import errors_as_exits
from guard.cli.terminal import tell
from guard.client.command import Command
from guard.client.program import bundled_client
from guard.config.sources import DEFAULT_FILE, NoPolicyError, PolicyFlags, load_policy
from guard.records.state import StateDir
from guard.run import shim

_NAME = "model-floor-claude"


def main() -> None:
    with errors_as_exits():
        command = Command.parse([_real_client(), *sys.argv[1:]])
        if command.starts_no_conversation:
            os.execv(command.program, command.words)
        if socket := os.environ.get(shim.JOIN_VARIABLE):
            shim.main([socket, "join", *command.words])
        if os.isatty(1) and not command.is_headless:
            raise UsageError(
                f"{_NAME} is for programs. Give -p, or guard your own sessions with `model-floor install`."
            )
        from guard.cli.run import run_and_exit  # slow to import, and hosts ask for the version first
        from guard.run.job import Job

        try:
            policy = load_policy(PolicyFlags(os.getcwd()))
        except NoPolicyError:  # its own advice names flags, and here they are all the client's
            raise UsageError(f"no floor is set. Set MODEL_FLOOR_FLOOR, or `floor` in {DEFAULT_FILE}.") from None
        run_and_exit(Job(command.words, policy, StateDir.locate(None), tell, has_host=True))


def _real_client() -> str:
    """The named one, else the first `claude` on PATH that is not ours, else the one that the Python SDK ships."""
    path = os.pathsep.join(folder for folder in os.get_exec_path() if not shim.is_shim_folder(folder))
    if named := os.environ.get("MODEL_FLOOR_CLIENT"):
        if not (program := shutil.which(named, path=path)) or _is_ours(program):
            raise UsageError(f"MODEL_FLOOR_CLIENT: {named} is not a client that can be run. Name Claude Code itself.")
        return program
    for folder in path.split(os.pathsep):
        if (program := shutil.which("claude", path=folder)) and not _is_ours(program):
            return program
    if program := bundled_client():
        return program
    raise UsageError("there is no `claude` on PATH. Name one in MODEL_FLOOR_CLIENT, or install the extra '.[client]'.")


def _is_ours(program: str) -> bool:
    return os.path.basename(os.path.realpath(program)) == _NAME
