"""One client in a run, with its witness and its hooks."""

import os
import time

from guard.base.errors import GuardError
from guard.client.command import Command
from guard.client.payloads import GATE_FAILED, Reply
from guard.client.settings import variables_in
from guard.client.setup import Setup
from guard.core.client import Client
from guard.core.transcripts import Transcripts
from guard.core.wire import Wire
from guard.hooks.boundary import NOT_THIS_RUN, RUN_VARIABLE
from guard.hooks.dispatch import answer, payload_of
from guard.hooks.events import ALL_EVENTS, GATE
from guard.hooks.failure import failed_outside_a_run, failure_reply
from guard.hooks.hook import Hook, HookedClient
from guard.hooks.options import Options
from guard.hooks.server import Message, Server
from guard.judge.verdict import UNVERIFIED, Judgement
from guard.relay.route import Route
from guard.run.arming import armed_settings, gate_failure_mark
from guard.run.job import Guard, new_socket

_CLIENTS_TIMEOUTS = ("API_TIMEOUT_MS", "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS")
_USUAL_TIMEOUT = 600


class Member:
    def __init__(self, guard: Guard, setup: Setup, route: Route | None) -> None:
        """With no route, the transcript is the witness."""
        self._guard = guard
        self.client = Client(guard.run, setup, on_wire=route is not None, asked=setup.asked_model)
        self.transcripts = Transcripts(self.client)
        self.wire = Wire(self.client, self.transcripts, guard.lock, guard.pause)
        self._relay = None
        if route:
            from guard.relay.server import Relay  # 10 ms that a run without one need not wait

            self._relay = Relay(route, self.wire, guard.folder, self._timeouts(), guard.shim_folder)
        self.variables = self._relay.variables if self._relay else {}
        self._hooked = HookedClient(self.client, self.transcripts, guard.lock)
        self.socket = new_socket()
        self._server = Server(self.socket, self._answer)
        self.environment = guard.joining(setup.environment) | self.variables | {RUN_VARIABLE: self.socket}
        self._pid: str | None = None
        with guard.lock:
            guard.clients.append(self.client)
            guard.replaced |= {(name, value): setup.environment.get(name) for name, value in self.variables.items()}

    def overridden_variables(self) -> list[str]:
        """Those of the relay's that a settings file would outrank in the process's environment."""
        in_files = variables_in(self.client.setup.saved)
        return [name for name in self.variables if name in in_files and name not in _CLIENTS_TIMEOUTS]

    def arm(self, command: Command) -> list[str]:
        """The words for one start of the client."""
        guard, setup = self._guard, self.client.setup
        settings = armed_settings(guard, setup, self.socket, self.variables)
        with guard.lock:
            self._pid = None
            self.client.own_hooks.prompted(command.prompt)
            self.client.switches.in_plan_mode = command.value("--permission-mode") == "plan"
        return command.with_options({"--settings": settings}).words

    def await_answer(self, response_id: str | None) -> None:
        """Until the witness has shown the response that a result delivers. Call under the lock."""
        run, deadline = self._guard.run, time.monotonic() + self.transcripts.answer_deadline
        while run.policy.enforcing and not run.fault:
            self.transcripts.scan()
            if not response_id or response_id in self.client.witnessed:
                self.transcripts.judge_forked_answer()
                return
            if self.client.on_wire:
                run.fail("relay", "the last response did not pass through the relay")
            elif time.monotonic() > deadline:
                run.fail("transcript", "the last response never reached the transcript")
            self._guard.lock.wait(0.01)

    def client_ended(self, *, failed: bool) -> None:
        run = self._guard.run
        self.transcripts.scan(final=True)
        if os.path.exists(gate_failure_mark(self._guard)):
            run.add_finding(Judgement(UNVERIFIED, GATE_FAILED))
        if not (self.client.on_wire or self.client.gate_runs or failed):
            run.fail("run", "the client did not run the guard's hooks")

    def close(self) -> None:
        self._server.close()
        if self._relay:
            self._relay.close()

    def _timeouts(self) -> dict[str, str]:
        """The client must outwait the relay's retries."""
        job, own = self._guard.job, self.client.setup.variables
        if not job.retries:
            return {}
        waits = sum(map(job.retry_wait, range(1, job.retries + 1)))
        usual = int(own["API_TIMEOUT_MS"]) if own.get("API_TIMEOUT_MS", "").isdigit() else _USUAL_TIMEOUT * 1000
        return dict.fromkeys(_CLIENTS_TIMEOUTS, str(min(usual + int(waits * 1000), 2**31 - 1)))

    def _answer(self, message: Message) -> Reply:
        try:
            payload, options = payload_of(message), Options(message.words, message.variables, message.folder)
        except GuardError as error:
            with self._guard.lock:
                self._guard.run.fail("gate", f"{GATE_FAILED}: a hook's payload can't be read")
            return failure_reply(GATE, error, enforcing=self._guard.job.policy.enforcing)
        with self._guard.lock:
            self._pid = self._pid or message.variables.get("CLAUDE_PID")
            if not options.last("run") and (reply := self._join_installed(options, message)):
                return reply
            # Some of a script's clients may run no hooks, so for all of them the relay does the gate's work.
            if payload.event not in ALL_EVENTS or self.client.is_shared:
                return Reply()
            return answer(Hook(self._hooked, payload, options.project, message))

    def _is_witness_of(self, hook_variables: dict[str, str]) -> bool:
        """Not of a client that the agent started by its path, which has lost the relay's variables."""
        if not self.client.is_shared:
            return hook_variables.get("CLAUDE_PID") == self._pid
        lost = {name for name, value in self.variables.items() if hook_variables.get(name) != value}
        return lost <= {"CLAUDE_ENV_FILE"}  # the client gives some hooks another

    def _join_installed(self, options: Options, message: Message) -> Reply | None:
        """Installed hooks add their floor and artifacts to the run, which keeps the records. None if that is all."""
        run = self._guard.run
        if not self._is_witness_of(message.variables):
            return Reply(NOT_THIS_RUN)
        try:
            policy = options.policy()
        except GuardError as error:
            return failed_outside_a_run(message.words, message.variables, message.folder, message.payload, error)
        if policy.enforcing and not run.policy.enforcing:
            return Reply(NOT_THIS_RUN, run.id)  # a run that stops nothing can't enforce for them
        if options.policy_source not in self._guard.watched_policies:
            self._guard.watched_policies.add(options.policy_source)
            run.files.watch_too(policy)
        if policy.enforcing:
            run.joined[options.policy_source] = policy
        return None
