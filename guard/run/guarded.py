"""One `model-floor run`, from the first check to the seal."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field, replace

from guard.artifacts.patterns import Artifacts, check_literal
from guard.base.errors import GuardError, UsageError, describe, describe_for_record
from guard.base.files import replace_file, write_all
from guard.core.run import Run
from guard.core.seal import Delivery, Sealed, Sealer
from guard.hooks.boundary import StubError
from guard.judge.verdict import APPROVED, FAILED, RUN_EXIT, UNVERIFIED, Judgement
from guard.records.notify import notify
from guard.records.types import Error, Seal
from guard.repository.committing import commit_records
from guard.run.attempts import run_client
from guard.run.job import Guard, Job
from guard.run.members import Members
from guard.run.output import Output, StreamOutput, last_bytes
from guard.run.script import run_script


@dataclass
class Outcome:
    run: Run
    judgement: Judgement
    sealed: Sealed | None = None  # None if the records could not be written
    status: int = 0
    withheld: str | None = None  # where the output is kept
    notes: list[str] = field(default_factory=list)


def run_guarded(job: Job) -> Outcome:
    if not shutil.which(job.words[0]):
        raise UsageError(f"{job.words[0]} is not a program that can be run. Is it on PATH?")
    artifacts = [(job.output, "")] if job.output else []  # whole, so that a name like `[slug].md` is no pattern
    guard = Guard(job, Run(replace(job.policy, artifacts=[*job.policy.artifacts, *artifacts]), job.state, os.getcwd()))
    sealer, members = Sealer(guard.run, guard.clients), Members(guard)
    output = _choose_output(guard, members, sealer)
    try:
        _start(guard)
        with members.admitting():
            if job.command:
                run_client(guard, members, output, job.command)
            else:
                run_script(guard, members, output)
        outcome = _seal(guard, output, sealer)
    except (GuardError, StubError, ImportError, OSError) as error:  # an upgrade may remove a module that is loaded late
        if job.policy.enforcing and isinstance(error, UsageError) and guard.supervisor.status is None:
            if guard.run.log.events:  # with a start record but no seal, it would count as a run that died
                sealer.seal("the command's arguments are bad")
            _clean_up(guard)
            raise
        outcome = _without_records(guard, output, error)
    _release(guard, output, outcome)
    _follow_up(job, outcome, went_below=sealer.went_below)
    _clean_up(guard)
    return outcome


def _choose_output(guard: Guard, members: Members, sealer: Sealer) -> Output:
    job = guard.job
    if not job.command or not job.command.streams_output:
        # No client gives a script a weak answer, so what it prints need not wait.
        return Output(live=not (job.output or (job.command and job.policy.enforcing)), to_file=bool(job.output))

    def objection(session: str | None, response_id: str | None) -> str | None:
        with guard.lock:
            members.await_main_answer(session, response_id)
            # A host may check the artifacts as soon as it has the result.
            sealed_objection = _seal_so_far(job, sealer, output) if job.has_host and members.main else None
            return sealed_objection or guard.objection

    output = StreamOutput(
        objection,
        user_has_hooks=lambda: not members.main or bool(members.main.client.setup.own_hooks),
        to_file=bool(job.output),
        # A host that streams its input waits for each result, so a rejection can't be held back for a retry.
        may_retry=bool(job.retries) and not job.command.streams_input,
    )
    return output


def _start(guard: Guard) -> None:
    run, state = guard.run, guard.job.state
    for path in Artifacts(run.policy.artifacts, state.path).literals:
        check_literal(path)
        if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(1)):
            raise UsageError(f"{path} is standard output, which is written after the seal. Use --output in place of >.")
    if (run.folder + "/").startswith(os.path.realpath(state.path) + "/"):
        raise UsageError(f"the agent may not write in the state folder, and {state.path} holds its work. Name another.")
    run.start()


def _seal_so_far(job: Job, sealer: Sealer, output: Output) -> str | None:
    """The seal's objection to a result, if any."""
    failure = None if output.has_answered else "the client reported an error"
    if not job.policy.enforcing:
        with suppress(GuardError, OSError):  # the session goes on, and its last seal meets the same fault
            sealer.seal(failure, is_last=False)
        return None
    seal = sealer.seal(failure, is_last=False).seal
    return None if seal.verdict in (APPROVED, FAILED) else str(seal.judgement)


def _seal(guard: Guard, output: Output, sealer: Sealer) -> Outcome:
    job, run = guard.job, guard.run
    delivery = Delivery(job.output, output.collected, from_script=not job.command) if job.output else None
    with guard.lock:
        sealed = sealer.seal(guard.failure(output), delivery)
    notes = [*guard.notes, run.remedy.removeprefix(". "), *sealed.notes]
    error = next((client.error for client in guard.clients if client.error and "model-floor" not in client.error), None)
    if job.policy.enforcing and error and sealed.seal.verdict not in (APPROVED, FAILED):
        notes.insert(0, f"the client said: {error}")
    return Outcome(run, sealed.seal.judgement, sealed, notes=list(filter(None, notes)))


def _without_records(guard: Guard, output: Output, error: Exception) -> Outcome:
    """Nothing is approved. But observe mode never stands in a job's way, not even by failing."""
    job = guard.job
    if not job.policy.enforcing:
        if guard.supervisor.status is None:
            guard.supervisor.run(job.words, job.environment, output)
        if job.output and not guard.failure(output):
            output.collected.seek(0)
            replace_file(os.path.realpath(job.output), output.collected)
    with suppress(OSError):  # the message below is all that can be left
        guard.run.log.journal.write(Error(component="run", reason=describe_for_record(error)))
    return Outcome(guard.run, Judgement(UNVERIFIED, f"the run could not be recorded: {describe(error)}"))


def _release(guard: Guard, output: Output, outcome: Outcome) -> None:
    job, verdict = guard.job, outcome.judgement.verdict
    is_own_error = verdict == FAILED and not job.output and output.is_error_result
    output.finish(release=verdict == APPROVED or is_own_error)
    if output.write_error:
        outcome.notes.append(f"standard output could not be written: {output.write_error.strerror}")
    elif not job.policy.enforcing:
        if guard.failure(output):  # with --output, which a failure leaves as it was
            output.pour(output.withheld)
        outcome.status = guard.supervisor.exit_status
        return
    outcome.status = RUN_EXIT[verdict] or (RUN_EXIT[FAILED] if output.write_error else 0)
    ending = last_bytes(output.withheld, 4000)
    if verdict == FAILED and guard.supervisor.status:
        write_all(2, ending)  # the client prints its own errors on standard output
    if ending.strip():
        try:
            output.withheld.seek(0)
            replace_file(f"{job.state.withheld}/{outcome.run.id}", output.withheld, mode=0o600)
            outcome.withheld = f"{job.state.withheld}/{outcome.run.id}"
        except OSError as error:
            outcome.notes.append(f"the output could not be kept: {describe(error)}")


def _follow_up(job: Job, outcome: Outcome, *, went_below: bool) -> None:
    policy, run = job.policy, outcome.run
    if policy.commit and outcome.sealed:
        try:
            commit_records(outcome.sealed.records, run.id)
        except GuardError as error:
            outcome.notes.append(f"the records could not be committed: {error}")
            outcome.status = outcome.status or (RUN_EXIT[FAILED] if policy.enforcing else 0)
    if policy.notify:
        unsealed = Seal(
            run_id=run.id, pipeline=policy.pipeline, verdict=UNVERIFIED, reason="the run could not be recorded"
        )
        seal = outcome.sealed.seal if outcome.sealed else unsealed
        outcome.notes += filter(None, [notify(policy.notify, seal, went_below=went_below)])


def _clean_up(guard: Guard) -> None:
    guard.run.close()
    shutil.rmtree(guard.folder, ignore_errors=True)
