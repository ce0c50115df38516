"""One `model-floor run`, from the first check to the seal."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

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
from guard.run.attempts import Attempts
from guard.run.job import Guard, Job
from guard.run.process import exit_status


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
    output = [(job.output, "")] if job.output else []  # whole, so that a name like `[slug].md` is no pattern
    guard = Guard(job, Run(replace(job.policy, artifacts=[*job.policy.artifacts, *output]), job.state, os.getcwd()))
    sealer = Sealer(guard.run, guard.clients)
    attempts = Attempts(guard, partial(_seal_so_far, sealer, job))
    try:
        _start(guard)
        attempts.run()
        outcome = _seal(guard, attempts, sealer)
    except (GuardError, StubError, ImportError, OSError) as error:  # an upgrade may remove a module that is loaded late
        if job.policy.enforcing and isinstance(error, UsageError) and attempts.status is None:
            _seal_unstarted(guard, sealer)
            _clean_up(guard)
            raise
        outcome = _without_records(guard, attempts, error)
    _release(job, attempts, outcome)
    _follow_up(job, outcome, went_below=sealer.went_below)
    _clean_up(guard)
    return outcome


def _start(guard: Guard) -> None:
    run, state = guard.run, guard.job.state
    for path in Artifacts(run.policy.artifacts, state.path).literals:
        check_literal(path)
        if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(1)):
            raise UsageError(f"{path} is standard output, which is written after the seal. Use --output in place of >.")
    if (run.folder + "/").startswith(os.path.realpath(state.path) + "/"):
        raise UsageError(f"the agent may not write in the state folder, and {state.path} holds its work. Name another.")
    run.start()


def _seal_unstarted(guard: Guard, sealer: Sealer) -> None:
    """A run that has a start record but no seal would count as one that died."""
    if guard.run.log.events:
        sealer.seal("the command's arguments are bad")


def _seal_so_far(sealer: Sealer, job: Job, failure: str | None) -> str | None:
    seal = sealer.seal(failure, is_last=False).seal
    return str(seal.judgement) if job.policy.enforcing and seal.verdict not in (APPROVED, FAILED) else None


def _seal(guard: Guard, attempts: Attempts, sealer: Sealer) -> Outcome:
    job, run = guard.job, guard.run
    delivery = Delivery(job.output, attempts.output.collected.stream(), attempts.is_script) if job.output else None
    with guard.lock:
        sealed = sealer.seal(attempts.failure, delivery)
    notes = [*guard.notes, run.remedy.removeprefix(". "), *sealed.notes]
    error = next((client.error for client in guard.clients if client.error and "model-floor" not in client.error), None)
    if job.policy.enforcing and error and sealed.seal.verdict not in (APPROVED, FAILED):
        notes.insert(0, f"the client said: {error}")
    return Outcome(run, sealed.seal.judgement, sealed, notes=list(filter(None, notes)))


def _without_records(guard: Guard, attempts: Attempts, error: Exception) -> Outcome:
    """Nothing is approved. But observe mode never stands in a job's way, not even by failing."""
    job = guard.job
    if not job.policy.enforcing:
        if attempts.status is None:
            attempts.run_unguarded()
        if job.output and not attempts.failure:
            replace_file(os.path.realpath(job.output), attempts.output.collected.stream())
    with suppress(OSError):  # the message below is all that can be left
        guard.run.log.journal.write(Error(component="run", reason=describe_for_record(error)))
    return Outcome(guard.run, Judgement(UNVERIFIED, f"the run could not be recorded: {describe(error)}"))


def _release(job: Job, attempts: Attempts, outcome: Outcome) -> None:
    output, verdict = attempts.output, outcome.judgement.verdict
    is_own_error = verdict == FAILED and not output.to_file and output.is_error_result
    output.finish(release=verdict == APPROVED or is_own_error)
    if output.write_error:
        outcome.notes.append(f"standard output could not be written: {output.write_error.strerror}")
    elif not job.policy.enforcing:
        if attempts.failure:  # with --output, which a failure leaves as it was
            output.withheld.pour(output.pass_on)
        outcome.status = exit_status(attempts.status or 0)
        return
    outcome.status = RUN_EXIT[verdict] or (RUN_EXIT[FAILED] if output.write_error else 0)
    ending = output.withheld.last(4000)
    if verdict == FAILED and attempts.status:
        write_all(2, ending)  # the client prints its own errors on standard output
    if ending.strip():
        try:
            replace_file(f"{job.state.withheld}/{outcome.run.id}", output.withheld.stream(), mode=0o600)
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
