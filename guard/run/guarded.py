"""One `model-floor run`, from the first check to the seal."""

import os
import shutil
from dataclasses import dataclass, field

from guard.base.errors import UsageError, describe, describe_for_record
from guard.base.files import lock, replace_file, write_all
from guard.config.snapshot import freeze
from guard.evidence import artifacts
from guard.evidence.ledger import Ledger
from guard.evidence.seal import Output, Seal, seal
from guard.evidence.start import begin, discard
from guard.hooks.context import FROZEN_POLICY
from guard.records import journal
from guard.records.verdict import APPROVED, FAILED, RUN_EXIT, UNVERIFIED
from guard.run.arming import Arming
from guard.run.attempts import Attempts, Job

# What a full, vanished or damaged state folder raises.
_STATE_ERRORS = (OSError, EOFError, ValueError, TypeError)


@dataclass
class Outcome:
    run_id: str
    verdict: str
    reason: str | None
    status: int = 0
    seal: Seal | None = None  # None if the records could not be written
    withheld: str | None = None  # where the output is kept
    notes: list[str] = field(default_factory=list)


def run_guarded(job: Job) -> Outcome:
    if not shutil.which(job.command.launcher[0]):
        raise UsageError(f"{job.command.launcher[0]} is not a program that can be run. Is it on PATH?")
    run_id = journal.new_run_id()
    attempts = Attempts(job, f"{job.state.active}/{run_id}")
    ledger = None
    try:
        arming = Arming(job.command, job.policy, job.state, run_id)
        ledger = _open_ledger(job, run_id, arming)
        attempts.run(arming)
        outcome = _seal(job, attempts)
    except (UsageError, ImportError, *_STATE_ERRORS) as error:  # an upgrade may remove a module that is loaded late
        if job.policy.enforcing and ledger is None:
            raise
        outcome = _without_records(job, attempts, run_id, error)
    _release(job, attempts, outcome)
    if ledger:
        _clean_up(ledger)
    return outcome


def _open_ledger(job: Job, run_id: str, arming: Arming) -> Ledger:
    state, policy = job.state, job.policy
    ledger = Ledger(state, arming.folder)
    ledger.run_id = ledger.lock = run_id
    ledger.wrapped, ledger.has_own_writers, ledger.enforcing = True, arming.has_own_hooks, policy.enforcing
    ledger.asked = arming.asked_model
    ledger.pipeline, ledger.cwd = policy.pipeline, os.path.realpath(os.getcwd())
    artifacts.watch(ledger, policy)
    if job.output and job.output not in ledger.literals:
        ledger.literals.append(job.output)
    for path in ledger.literals:
        artifacts.check_literal(path)
        if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(1)):
            raise UsageError(f"{path} is standard output, which is written after the seal. Use --output in place of >.")
    if (ledger.cwd + "/").startswith(os.path.realpath(state.path) + "/"):
        raise UsageError(f"the agent may not write in the state folder, and {state.path} holds its work. Name another.")
    state.create()
    try:
        lock(f"{state.locks}/{run_id}")  # held until this process ends, however it ends
        os.mkdir(ledger.folder)
        freeze(policy, f"{ledger.folder}/{FROZEN_POLICY}")
    except OSError as error:
        raise state.unwritable(error) from None
    begin(ledger, policy)
    return ledger


def _seal(job: Job, attempts: Attempts) -> Outcome:
    output = Output(job.output, bytes(attempts.relay.collected)) if job.output else None
    with Ledger.open(attempts.folder) as ledger:
        unguarded = attempts.status is not None and not ledger.sessions
        result = seal(ledger, job.policy, attempts.failure, output, unguarded=unguarded)
        notes = [*attempts.notes, *result.doubts]
        if job.policy.enforcing and ledger.client_error and result.verdict not in (APPROVED, FAILED):
            notes.insert(0, f"the client said: {ledger.client_error}")
        return Outcome(ledger.run_id, result.verdict, result.reason, seal=result, notes=notes)


def _without_records(job: Job, attempts: Attempts, run_id: str, error: Exception) -> Outcome:
    """Nothing is approved. But observe mode never stands in a job's way, not even by failing."""
    if not job.policy.enforcing:
        if attempts.status is None:
            attempts.run_unguarded()
        if job.output and not attempts.failure:
            replace_file(os.path.realpath(job.output), bytes(attempts.relay.collected))
    fields = {"component": "run", "reason": describe_for_record(error)}
    try:
        journal.append(job.state, [journal.new_record("error", run_id, job.policy.pipeline, **fields)])
    except OSError:
        pass  # the message below is all that can be left
    return Outcome(run_id, UNVERIFIED, f"the run could not be recorded: {describe(error)}")


def _release(job: Job, attempts: Attempts, outcome: Outcome) -> None:
    relay = attempts.relay
    relay.finish(approved=outcome.verdict == APPROVED)
    if relay.write_error:
        outcome.notes.append(f"standard output could not be written: {relay.write_error.strerror}")
    elif not job.policy.enforcing:
        if attempts.failure and relay.withheld:  # with --output, which a failure leaves as it was
            relay.pass_on(bytes(relay.withheld))
        status = attempts.status or 0
        outcome.status = status if status >= 0 else 128 - status
        return
    outcome.status = RUN_EXIT[outcome.verdict] or (RUN_EXIT[FAILED] if relay.write_error else 0)
    if outcome.verdict == FAILED and attempts.status and relay.withheld:
        write_all(2, bytes(relay.withheld[-4000:]))  # the client prints its own errors on standard output
    if relay.withheld.strip():
        try:
            replace_file(f"{job.state.withheld}/{outcome.run_id}", bytes(relay.withheld), mode=0o600)
            outcome.withheld = f"{job.state.withheld}/{outcome.run_id}"
        except OSError as error:
            outcome.notes.append(f"the output could not be kept: {describe(error)}")


def _clean_up(ledger: Ledger) -> None:
    try:
        discard(Ledger.peek(ledger.folder))
    except _STATE_ERRORS:
        pass  # the next run removes what is left
