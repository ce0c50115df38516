"""Running the client that the command names: once, or until it is approved."""

import os

from guard.client.command import Command
from guard.core.conversation import descends
from guard.run.job import Guard
from guard.run.member import Member
from guard.run.members import Members
from guard.run.output import Output
from guard.run.recovery import NoRecoveryError, Retry, plan_retry


def run_client(guard: Guard, members: Members, output: Output, command: Command) -> None:
    if guard.job.retries and not guard.job.has_host:
        _run_with_retries(guard, members, output, command)
    else:
        _attempt(guard, members, output, command)


def _run_with_retries(guard: Guard, members: Members, output: Output, command: Command) -> None:
    import tenacity  # only a run that may retry pays for the import

    retries: list[Retry] = []

    def attempt() -> bool:
        """True if another might end better."""
        if not retries:
            _attempt(guard, members, output, command)
        elif members.main and not guard.supervisor.stopped_by:
            output.start_over()
            _start_over(guard, members.main, retries[-1])
            _attempt(guard, members, output, retries[-1].command, retries[-1].feed)
        if retry := _plan(guard, members, command, len(retries) + 1):
            retries.append(retry)
        return bool(retry)

    def pause(state: tenacity.RetryCallState) -> None:
        guard.pause(f"halted: {guard.run.fault and guard.run.fault.reason}", state.attempt_number)

    tenacity.Retrying(retry=tenacity.retry_if_result(bool), before_sleep=pause)(attempt)  # the plan bounds them


def _plan(guard: Guard, members: Members, command: Command, number: int) -> Retry | None:
    if not (guard.run.fault and members.main) or guard.supervisor.stopped_by:
        return None
    try:
        if members.wrapper_calls > 1:
            raise NoRecoveryError("the wrapper started several clients")
        with guard.lock:
            return plan_retry(command, members.main, number)
    except NoRecoveryError as error:
        guard.notes += [f"not retried: {error}", error.detail]
        return None


def _attempt(guard: Guard, members: Members, output: Output, command: Command, feed: bytes | None = None) -> None:
    job = guard.job
    if wrapper := job.words[: job.client_position]:
        # The wrapper may set variables or change folder, so the client is armed only once it is called.
        members.wrapper_calls = 0
        words = [*wrapper, members.shim("client", "main", command.program), *command.words[1:]]
        guard.supervisor.run(words, guard.joining(job.environment), output, feed)
    elif start := members.start(members.locate(command, job.environment, os.getcwd()), is_main=True):
        guard.supervisor.run(start.words, start.environment, output, feed)
    if members.main:
        with guard.lock:
            members.main.client_ended(failed=bool(guard.failure(output)))


def _start_over(guard: Guard, member: Member, retry: Retry) -> None:
    run, client, model = guard.run, member.client, retry.command.value("--model")
    with guard.lock:
        own = set(client.conversations.values())
        dropped = [each for each in run.responses if each.conversation in own and descends(each, retry.first_dropped)]
        client.start_over(model and client.setup.resolve(model))
        member.transcripts.halts.begin_run()
        run.record_retry(model, len(dropped))
        run.rewind(dropped)
