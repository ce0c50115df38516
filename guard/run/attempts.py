"""Starting the client under guard, once or until it is approved."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from guard.base.codec import dumps
from guard.base.errors import EvidenceError
from guard.base.files import read_bytes
from guard.client.command import Command
from guard.evidence.activity import Activity, descends
from guard.evidence.ledger import Ledger
from guard.evidence.scan import answer_deadline, scan
from guard.policy.rules import Policy
from guard.records.state import StateDir
from guard.records.verdict import BELOW_FLOOR
from guard.run.arming import Arming
from guard.run.output import Relay, StreamRelay
from guard.run.process import Supervisor
from guard.run.recovery import NoRecoveryError, Retry, plan_retry, rewind_if_halted

_LONGEST_WAIT = 3600.0


@dataclass(frozen=True)
class Job:
    command: Command
    policy: Policy
    state: StateDir
    tell: Callable[[str], None]
    output: str | None = None
    retries: int = 0
    retry_wait: float = 0


class Attempts:
    def __init__(self, job: Job, folder: str) -> None:
        self.job = job
        self.policy = job.policy
        self.folder = folder
        self.supervisor = Supervisor()
        self.relay = self._choose_relay()
        self.status: int | None = None  # the client's, once it has run
        self.notes: list[str] = []
        self._count = 0
        self._retry: Retry | None = None

    @property
    def failure(self) -> str | None:
        if self.supervisor.stopped_by:
            return f"stopped by {self.supervisor.stopped_by.name}"
        if self.status and self.status < 0:
            return f"the client was killed by signal {-self.status}"
        return f"the client exited with status {self.status}" if self.status else None

    def run(self, arming: Arming) -> None:
        self.relay.hides_hooks = not arming.has_own_hooks
        command = self._preflight(arming)
        if command is None:
            if not self.policy.enforcing:
                self.run_unguarded()
        elif self.job.retries and self.policy.enforcing:
            self._with_backoff(lambda: self._attempt_and_plan(command, arming))
        else:
            self._attempt(arming.arm(command))

    def run_unguarded(self) -> None:
        self.status = self.supervisor.run(self.job.command.words, self.relay.receive)

    def _choose_relay(self) -> Relay:
        job = self.job
        streams = job.command.value("--output-format") == "stream-json"

        def stop() -> None:
            self.supervisor.stop(signal.SIGTERM)

        if not streams:
            live = not self.policy.enforcing and not job.output
            return Relay(live=live, to_file=bool(job.output), on_broken_pipe=stop)
        # A host that streams its input waits for each result, so a rejection can't be held back for a retry.
        may_retry = bool(job.retries) and job.command.value("--input-format") != "stream-json"
        return StreamRelay(self._objection, to_file=bool(job.output), may_retry=may_retry, on_broken_pipe=stop)

    def _preflight(self, arming: Arming) -> Command | None:
        """The command to run, or None if it would run unguarded or on a model that can't qualify."""
        command, policy = self.job.command, self.policy
        model = command.value("--model") or ""
        refusal = policy.refusal_of_request(model) and policy.refusal_of_request(arming.resolve(model))
        try:
            if refusal and policy.enforcing:
                raise NoRecoveryError(f"--model: {refusal}{policy.remedy(model)}")
            arming.prove()
            return self._rewind_if_halted(command) if policy.enforcing else command
        except NoRecoveryError as error:
            with Ledger.open(self.folder) as ledger:
                ledger.condemn(BELOW_FLOOR, str(error))
            self.notes += [error.detail] if error.detail else []
        except EvidenceError as error:
            with Ledger.open(self.folder) as ledger:
                ledger.fail("run", str(error))
        return None

    def _rewind_if_halted(self, command: Command) -> Command:
        command, rewind = rewind_if_halted(command, self.policy, self.job.state)
        if rewind:
            self.job.tell(f"rewinding to before the weak response that halted run {rewind.run_id}")
            with Ledger.open(self.folder) as ledger:
                self._log(ledger, "rewind", halted_run=rewind.run_id)
        return command

    def _attempt(self, command: Command, feed: bytes | None = None) -> None:
        self._count += 1
        self.status = self.supervisor.run(command.words, self.relay.receive, feed)
        self.relay.end_attempt()
        with Ledger.open(self.folder) as ledger:
            scan(ledger, self.policy, final=True)
            if not ledger.sessions and not self.failure:
                ledger.fail("run", "the client did not run the guard's hooks")
        remedies = (self.policy.remedy(model, agent) for agent, model in ledger.weak(self.policy))
        self.notes = [remedy.removeprefix(". ") for remedy in remedies if remedy]

    def _attempt_and_plan(self, command: Command, arming: Arming) -> bool:
        """True if another attempt might end better."""
        if self._retry and self.supervisor.stopped_by:
            return False
        if self._retry:
            self._start_over(self._retry, arming)
            self._attempt(arming.arm(self._retry.command), self._retry.feed)
        else:
            self._attempt(arming.arm(command))
        ledger = Ledger.peek(self.folder)
        if not ledger.fault or self.supervisor.stopped_by:
            return False
        try:
            self._retry = plan_retry(command, ledger, self.policy, arming.resolve(command.value("--model") or ""))
        except NoRecoveryError as error:
            self.notes += [f"not retried: {error}", *filter(None, [error.detail])]
            return False
        return True

    def _with_backoff(self, attempt: Callable[[], bool]) -> None:
        import tenacity  # only a run that may retry pays for the import

        def announce(state: tenacity.RetryCallState) -> None:
            fault = Ledger.peek(self.folder).fault
            wait = f"retry {state.attempt_number} of {self.job.retries} in {state.upcoming_sleep:g} s"
            self.job.tell(f"halted: {fault and fault['reason']}; {wait}")

        tenacity.Retrying(
            retry=tenacity.retry_if_result(bool),
            stop=tenacity.stop_after_attempt(self.job.retries + 1),
            wait=tenacity.wait_exponential(self.job.retry_wait, max=max(_LONGEST_WAIT, self.job.retry_wait)),
            sleep=self.supervisor.sleep,
            before_sleep=announce,
            retry_error_callback=lambda _: self.notes.append("no retries are left"),
        )(attempt)

    def _start_over(self, retry: Retry, arming: Arming) -> None:
        self.relay.start_over()
        number, model = retry.first_dropped, retry.command.value("--model")
        with Ledger.open(self.folder) as ledger:
            dropped = sum(descends(response, number) for response in Activity(self.folder).kept)
            ledger.note("rewind", number=number)
            ledger.start_over(model and arming.resolve(model))
            shown = model and self.policy.recorded(model)
            self._log(ledger, "retry", attempt=self._count + 1, model=shown, discarded=dropped)

    def _objection(self, response_id: str | None) -> str | None:
        """The verdict so far, once the transcript holds the response that a result delivers."""
        deadline = time.monotonic() + answer_deadline(self.policy)
        while self.policy.enforcing:
            with Ledger.open(self.folder) as ledger:
                scan(ledger, self.policy)
                ledger.flush()
                judged = not response_id or dumps(response_id).encode() in read_bytes(self.folder + "/log")
                if not judged and not ledger.fault and time.monotonic() > deadline:
                    ledger.fail("transcript", "the last response never reached the transcript")
                if ledger.fault:
                    return f"{ledger.fault['verdict']}: {ledger.fault['reason']}"
            if judged:
                break
            time.sleep(0.01)
        return None

    @staticmethod
    def _log(ledger: Ledger, event: str, **fields: object) -> None:
        from guard.run.log import run_log  # structlog is slow to import, and a healthy run logs nothing here

        run_log(ledger).info(event, **fields)
