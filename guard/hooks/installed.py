"""A session under installed hooks, where each prompt is a run."""

import os
import threading
from functools import cached_property

from guard.base.files import read_bytes
from guard.client.command import Command
from guard.client.payloads import Payload
from guard.client.setup import Setup
from guard.core.client import Client
from guard.core.run import Run
from guard.core.seal import Sealer
from guard.core.transcripts import Transcripts, hidden_models
from guard.hooks.hook import HookedClient
from guard.hooks.options import Options
from guard.policy.rules import Policy
from guard.records.notify import notify


class InstalledSession(HookedClient):
    def __init__(self, options: Options, first: Payload, lock: threading.Condition) -> None:
        self._policy = options.policy()
        # Runs that share a name guard one client, so a call that both saw is no rival's.
        self._name = options.last("observer") or f"{os.getpid()} {first.session}"
        setup = Setup(_command_of(options.variables.get("CLAUDE_PID", "")), options.variables, options.project)
        # /clear keeps the model that is in use, which need no longer be the flag's.
        flag = None if first.source == "clear" else setup.command.value("--model")
        run = Run(self._policy, options.state, options.project, self._name)
        client = Client(run, setup, on_wire=False, asked=flag and setup.resolve(flag))
        super().__init__(client, Transcripts(client), lock, is_installed=True)
        self.has_ended = False
        self._sealer = Sealer(run, [client])

    def adopt(self, policy: Policy) -> None:
        """An edit of the policy file counts from the next call. Its artifacts and pipeline wait for the next run."""
        self._policy, run = policy, self.client.run
        if run.policy is not policy and not run.has_started and not run.log.events:
            self._next_run()
        if not self._sealer.last:
            self.client.run.policy = policy

    def begin_run(self) -> None:
        run = self.client.run
        if not run.has_started:
            run.start()
        if not run.policy.trust_gateway and self._gateway_problem:
            run.fail("transcript", self._gateway_problem)

    def seal_run(self, failure: str | None = None) -> None:
        if self.client.run.has_started and self._sealer.has_new_evidence:
            self._seal(failure)

    def end_run(self) -> None:
        run = self.client.run
        if run.has_started:
            try:
                self.transcripts.scan()
                self.seal_run()
            finally:
                run.close()
                self._next_run()

    def end_session(self, failure: str) -> None:
        """`failure` is the reason, should the turn not have ended."""
        run, self.has_ended = self.client.run, True
        if not run.has_started:
            return
        try:
            self.transcripts.scan()
            # The user's Stop hooks run beside ours. In a session with a person, a later change may be that person's.
            if self._sealer.has_new_evidence or (self._is_unattended and self._sealer.files_have_changed):
                self._seal(None if self.client.turn_ended else failure)
        finally:
            run.close()

    @property
    def _is_unattended(self) -> bool:
        return self.client.setup.environment.get("CLAUDE_CODE_ENTRYPOINT") == "sdk-cli"

    @cached_property
    def _gateway_problem(self) -> str | None:
        return hidden_models(self.client.setup)

    def _seal(self, failure: str | None) -> None:
        self.transcripts.require_evidence()
        seal = self._sealer.seal(failure).seal
        if not self._is_unattended:
            self.client.own_hooks.close()
        if self._policy.notify and seal.verdict != seal.amends:
            extra = {"went_below": self._sealer.went_below}
            threading.Thread(target=notify, args=(self._policy.notify, seal), kwargs=extra, daemon=False).start()

    def _next_run(self) -> None:
        last = self.client.run
        self.client.begin_run(Run(self._policy, last.state, last.folder, self._name))
        self.transcripts.halts.begin_run()
        self._sealer = Sealer(self.client.run, [self.client])


def _command_of(pid: str) -> Command:
    """2.1.251 tells no hook which model was asked for. Where there is a /proc, the client's command line does."""
    path = f"/proc/{pid}/cmdline"
    words = os.fsdecode(read_bytes(path)).split("\0") if pid.isdigit() and os.access(path, os.R_OK) else [""]
    command = Command.parse(words)
    # A file that the command names may be a pipe, or be gone by now.
    flags = ("--settings", "--managed-settings")
    return command.without(*(flag for flag in flags if not (command.value(flag) or "").lstrip().startswith("{")))
