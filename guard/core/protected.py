"""The guard's own files, which no file tool may write."""

import os

from guard.client.tools import target_of
from guard.config.sources import DEFAULT_FILE
from guard.core.run import Run
from guard.records.sidecar import is_sidecar


def objection_to_target(run: Run, tool: str, arguments: object) -> str | None:
    if not (path := target_of(tool, arguments)):
        return None
    real = (run.files.target(tool, arguments) or "").lower()
    policies = [f"{run.folder}/{DEFAULT_FILE}", *filter(None, (each.file for each in run.policies))]
    is_policy = real in (os.path.realpath(policy).lower() for policy in policies)
    in_state = real.startswith(os.path.realpath(run.state.path).lower() + "/")
    if is_policy or in_state or is_sidecar(path) or is_sidecar(real) or "/.model-floor/runs/" in real:
        return "that file belongs to the guard. Sidecars, the policy and the state folder are not to be written"
    return None
