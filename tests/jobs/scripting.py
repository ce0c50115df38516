"""A machine with `claude` and this project's commands on PATH."""

from pathlib import Path

from tests.support.records import GUARD

STAND_IN = str(Path(GUARD).with_name("model-floor-claude"))


def with_commands(job):
    (job.root / "bin").mkdir()
    (job.root / "bin/claude").symlink_to(job.client)
    job.env["PATH"] = f"{job.root}/bin:{Path(GUARD).parent}:/usr/bin:/bin"
    return job


def shell_script(job, name, body):
    job.put(name, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return f"./{name}"
