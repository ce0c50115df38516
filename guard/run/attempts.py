"""Starting the command under guard: a script once, and a client once or until it is approved."""

import os
from collections.abc import Callable

from guard.base.errors import EvidenceError
from guard.client.command import Command, client_position
from guard.client.setup import Setup
from guard.core.conversation import descends
from guard.hooks.options import NOTIFY_VARIABLE
from guard.relay.route import NoRouteError
from guard.run.job import Guard
from guard.run.member import Member
from guard.run.members import Invocation, Members
from guard.run.output import Output, StreamOutput
from guard.run.process import has_terminal
from guard.run.recovery import NoRecoveryError, Retry, plan_retry
from guard.run.witness import route_for


class Attempts:
    def __init__(self, guard: Guard, seal_so_far: Callable[[str | None], str | None]) -> None:
        """`seal_so_far` is for a host. It takes the prompt's failure and returns the seal's objection, if any."""
        self._guard = guard
        self._seal_so_far = seal_so_far
        self._position = 0 if guard.job.has_host else client_position(guard.job.words)
        self._command = None if self._position is None else Command.parse(guard.job.words[self._position :])
        self._environment = {name: value for name, value in os.environ.items() if name != NOTIFY_VARIABLE}
        self._members: Members | None = None
        self._retry: Retry | None = None
        self.output = self._choose_output()
        self.status: int | None = None  # the command's, once it has run

    @property
    def is_script(self) -> bool:
        return self._command is None

    @property
    def failure(self) -> str | None:
        who = "script" if self.is_script else "client"
        if stopped_by := self._guard.supervisor.stopped_by:
            # The SDKs end the client with a signal once they have what they wanted.
            return None if self._guard.job.has_host and self.output.has_answered else f"stopped by {stopped_by.name}"
        if self.status and self.status < 0:
            return f"the {who} was killed by signal {-self.status}"
        return f"the {who} exited with status {self.status}" if self.status else None

    def run(self) -> None:
        policy, members = self._guard.job.policy, Members(self._guard)
        self._members = members
        try:
            if not self._command:
                self._run_script(members)
            elif policy.retries and policy.enforcing:
                self._run_with_retries(members, self._command)
            else:
                self._attempt(members, self._command)
        finally:
            members.end()

    def run_unguarded(self) -> None:
        self._start(self._guard.job.words, self._environment)

    def _choose_output(self) -> Output:
        job, stop, command = self._guard.job, self._guard.supervisor.terminate, self._command
        folder = self._guard.folder if job.policy.enforcing else None
        if not command or command.value("--output-format") != "stream-json":
            # No client gives a script a weak answer, so what it prints need not wait.
            return Output(stop, folder, live=not (command and job.policy.enforcing), to_file=bool(job.output))
        # A host that streams its input waits for each result, so a rejection can't be held back for a retry.
        may_retry = bool(job.policy.retries) and not command.streams_input
        return StreamOutput(stop, folder, self._objection, to_file=bool(job.output), may_retry=may_retry)

    def _start(self, words: list[str], environment: dict[str, str], feed: bytes | None = None) -> None:
        self.status = self._guard.supervisor.run(words, environment, self.output.receive, feed)
        self.output.end_attempt()

    def _run_script(self, members: Members) -> None:
        guard, run = self._guard, self._guard.run
        member = None
        try:
            member = self._witness_for_script(members)
        except EvidenceError as error:
            run.fail("run", str(error))
            if run.policy.enforcing:
                return
        with guard.lock:
            span = run.spans.open()
            run.spans.note(span)
        # A terminal signals all of its own group, and would stop any other that read from it.
        guard.supervisor.signals_group = not has_terminal()
        environment = member.environment if member else guard.with_shim(self._environment)
        self._start(guard.job.words, environment | members.variables)
        with guard.lock:
            if member:
                member.client_ended(failed=bool(self.failure))
            if run.fault and not run.policy.enforcing:
                run.spans.taint_commands()

    def _witness_for_script(self, members: Members) -> Member | None:
        """For the clients that it starts by their path, or from an SDK."""
        if self._guard.job.policy.witness == "transcript":
            return None
        setup = Setup(Command("claude", ()), self._environment, os.getcwd())
        way_out = "If the script finds `claude` on PATH, pass --witness transcript"
        try:
            member = Member(self._guard, setup, route_for(setup, None))
        except NoRouteError as error:
            raise EvidenceError(f"the relay can't be put in the script's path: {error}. {way_out}") from None
        members.going.append(member)
        member.client.is_shared = True
        if names := member.overridden_variables():
            raise EvidenceError(
                f"{names[0]} in the client's settings would take the script's clients round the relay. "
                f"Set it in the environment instead. {way_out}"
            )
        return member

    def _attempt(self, members: Members, command: Command, feed: bytes | None = None) -> None:
        start: Invocation | None
        if wrapper := self._guard.job.words[: self._position]:
            # The wrapper may set variables or change folder, so the client is armed only once it is called.
            members.wrapper_calls = 0
            start = [*wrapper, members.shim("client", "main", command.program), *command.words[1:]], self._environment
        elif not (start := members.start_main(command, self._environment, os.getcwd())):
            return
        if isinstance(self.output, StreamOutput):
            setup = members.main.client.setup if members.main else Setup(command, self._environment, os.getcwd())
            self.output.hides_hooks = not setup.own_hooks
        self._start(*start, feed)
        with self._guard.lock:
            if members.main:
                members.main.client_ended(failed=bool(self.failure))

    def _run_with_retries(self, members: Members, command: Command) -> None:
        import tenacity  # only a run that may retry pays for the import

        def pause(state: tenacity.RetryCallState) -> None:
            fault = self._guard.run.fault
            self._guard.pause(f"halted: {fault and fault.reason}", state.attempt_number)

        tenacity.Retrying(
            retry=tenacity.retry_if_result(bool),
            stop=tenacity.stop_after_attempt(self._guard.job.policy.retries + 1),
            before_sleep=pause,
            retry_error_callback=lambda _: self._guard.notes.append("no retries are left"),
        )(self._attempt_and_plan, members, command)

    def _attempt_and_plan(self, members: Members, command: Command) -> bool:
        """True if another attempt might end better."""
        guard = self._guard
        if self._retry and members.main and not guard.supervisor.stopped_by:
            self._start_over(self._retry, members.main)
            self._attempt(members, self._retry.command, self._retry.feed)
        elif not self._retry:
            self._attempt(members, command)
        if not guard.run.fault or not members.main or guard.supervisor.stopped_by or guard.job.has_host:
            return False
        try:
            if members.wrapper_calls > 1:
                raise NoRecoveryError("the wrapper started several clients")
            with guard.lock:
                self._retry = plan_retry(command, members.main)
        except NoRecoveryError as error:
            guard.notes += [f"not retried: {error}", *filter(None, [error.detail])]
            return False
        return True

    def _start_over(self, retry: Retry, member: Member) -> None:
        run, client, model = self._guard.run, member.client, retry.command.value("--model")
        self.output.start_over()
        with self._guard.lock:
            own = set(client.conversations.values())
            dropped = [
                each for each in run.responses if each.conversation in own and descends(each, retry.first_dropped)
            ]
            client.start_over(model and client.setup.resolve(model))
            member.transcripts.halts.begin_run()
            run.record_retry(model, len(dropped))
            run.rewind(dropped)

    def _objection(self, response_id: str | None) -> str | None:
        guard, main = self._guard, self._members and self._members.main
        if not main:
            return None
        with guard.lock:
            main.await_answer(response_id)
            failure = None if self.output.has_answered else "the client reported an error"
            return (self._seal_so_far(failure) if guard.job.has_host else None) or guard.objection
