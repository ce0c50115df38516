"""What `run` was asked to do, and what its parts share."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from guard.client.command import Command, client_position
from guard.core.client import Client
from guard.core.run import Run
from guard.hooks.boundary import socket_folder
from guard.hooks.options import NOTIFY_VARIABLE
from guard.policy.rules import Policy
from guard.records.state import StateDir
from guard.run.output import Output
from guard.run.process import Supervisor
from guard.run.shim import JOIN_VARIABLE, SHIM_FOLDER, is_shim_folder

_LONGEST_WAIT = 3600.0


def new_socket() -> str:
    return f"{socket_folder()}/run-{os.urandom(8).hex()}"


@dataclass(frozen=True)
class Job:
    words: list[str]
    policy: Policy
    state: StateDir
    tell: Callable[[str], None]
    output: str | None = None
    has_host: bool = False  # a program that waits for each result, and may check the artifacts as soon as it comes

    @cached_property
    def client_position(self) -> int | None:
        """None for a script."""
        return 0 if self.has_host else client_position(self.words)

    @cached_property
    def command(self) -> Command | None:
        return None if self.client_position is None else Command.parse(self.words[self.client_position :])

    @cached_property
    def environment(self) -> dict[str, str]:
        """For the command, which has no use for the secret in `notify`."""
        return {name: value for name, value in os.environ.items() if name != NOTIFY_VARIABLE}

    @property
    def retries(self) -> int:
        return self.policy.retries if self.policy.enforcing else 0

    def retry_wait(self, number: int) -> float:
        """Seconds before the nth retry."""
        first = self.policy.retry_wait
        return float(min(first * 2 ** (number - 1), max(_LONGEST_WAIT, first)))


@dataclass
class Guard:
    """The guard process's state. Hooks and the relay reach it from their own threads, under `lock`."""

    job: Job
    run: Run
    socket: str = field(default_factory=new_socket)  # the shim's
    supervisor: Supervisor = field(default_factory=Supervisor)
    lock: threading.Condition = field(default_factory=threading.Condition)
    clients: list[Client] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the user, at the end; empty ones are left out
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

    def failure(self, output: Output) -> str | None:
        """How the command failed, if it did."""
        who, status = "client" if self.job.command else "script", self.supervisor.status
        if stopped_by := self.supervisor.stopped_by:
            # The SDKs end the client with a signal once they have what they wanted.
            return None if self.job.has_host and output.has_answered else f"stopped by {stopped_by.name}"
        if status and status < 0:
            return f"the {who} was killed by signal {-status}"
        return f"the {who} exited with status {status}" if status else None

    def joining(self, environment: Mapping[str, str]) -> dict[str, str]:
        """With what makes a client that is started in it join this run."""
        path = f"{self.shim_folder}:{environment.get('PATH', os.defpath)}"
        return {**environment, "PATH": path, JOIN_VARIABLE: self.socket}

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
