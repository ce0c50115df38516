"""What `run` was asked to do, and what its parts share."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from guard.core.client import Client
from guard.core.run import Run
from guard.policy.rules import Policy
from guard.records.state import StateDir
from guard.run.process import Supervisor
from guard.run.shim import SHIM_FOLDER, is_shim_folder

_LONGEST_WAIT = 3600.0


@dataclass(frozen=True)
class Job:
    words: list[str]
    policy: Policy
    state: StateDir
    tell: Callable[[str], None]
    output: str | None = None
    has_host: bool = False  # a program that waits for each result, and may check the artifacts as soon as it comes

    def retry_wait(self, number: int) -> float:
        """Seconds before the nth retry."""
        first = self.policy.retry_wait
        return float(min(first * 2 ** (number - 1), max(_LONGEST_WAIT, first)))


@dataclass
class Guard:
    """The guard process's state. Hooks and the relay reach it from their own threads, under `lock`."""

    job: Job
    run: Run
    supervisor: Supervisor = field(default_factory=Supervisor)
    lock: threading.Condition = field(default_factory=threading.Condition)
    clients: list[Client] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the user, at the end
    watched_policies: set[object] = field(default_factory=set)  # of installed hooks
    # The user's own value, if any, of each variable that a relay has set, by its name and the relay's value.
    replaced: dict[tuple[str, str], str | None] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        """For the run's private files."""
        return f"{self.job.state.active}/{self.run.id}"

    @property
    def shim_folder(self) -> str:
        """It holds the `claude` by which a client joins the run."""
        return f"{self.folder}/{SHIM_FOLDER}"

    @property
    def objection(self) -> str | None:
        return str(self.run.fault) if self.run.is_halted else None

    def with_shim(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {**environment, "PATH": f"{self.shim_folder}:{environment.get('PATH', os.defpath)}"}

    def restored(self, environment: dict[str, str]) -> dict[str, str]:
        """Without what this run has put into it."""
        values = {name: self.replaced.get((name, value), value) for name, value in environment.items()}
        path = [folder for folder in environment.get("PATH", os.defpath).split(":") if not is_shim_folder(folder)]
        return {name: value for name, value in values.items() if value is not None} | {"PATH": ":".join(path)}

    def pause(self, reason: str, number: int) -> bool:
        """Before the nth retry. False if the run was stopped meanwhile."""
        seconds = self.job.retry_wait(number)
        self.job.tell(f"{reason}; retry {number} of {self.job.policy.retries} in {seconds:g} s")
        self.supervisor.sleep(seconds)
        return not self.supervisor.stopped_by
