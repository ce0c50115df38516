"""One run: the evidence so far, and what the judge makes of it."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property

from guard.artifacts.patterns import Artifacts
from guard.artifacts.spans import Spans
from guard.base.clock import DAY
from guard.base.codec import digest_value
from guard.base.files import is_locked, lock
from guard.core.conversation import Call, RunResponse
from guard.core.files import RunFiles
from guard.core.log import RunLog
from guard.judge.judging import Evidence, judge, objection
from guard.judge.verdict import UNVERIFIED, Judgement, worst
from guard.policy.remedies import remedy
from guard.policy.rules import Maker, Policy
from guard.records.journal import Journal, new_run_id
from guard.records.pruning import prune
from guard.records.state import StateDir
from guard.records.types import Component, Error, Halt, Retry, Start


class Run:
    """It takes records before it starts, since a switch between two prompts belongs to the second."""

    def __init__(self, policy: Policy, state: StateDir, folder: str, client: str = "") -> None:
        self.id = new_run_id()
        self.policy = policy
        self.state = state
        self.folder = os.path.realpath(folder)
        literals = Artifacts(policy.artifacts, state.path).literals
        self.log = RunLog(Journal(state, policy.pipeline, self.id), literals, enforcing=policy.enforcing)
        self.spans = Spans(state, self.id)
        self.fault: Judgement | None = None  # once there is one, nothing gets through
        self.findings: list[Judgement] = []
        self.responses: list[RunResponse] = []
        self.discarded: list[RunResponse] = []
        self.calls: list[Call] = []
        self.advisors: set[str] = set()
        self.earlier_weak: dict[str, int] = {}  # by model, in the conversations that it went on with
        self.joined: dict[object, Policy] = {}  # of installed hooks under `run`, whose floors hold too
        self.revision = 0  # grows with the evidence
        self._client = client or self.id
        self._makers: dict[Maker, None] = {}
        self._callers: dict[tuple[str, Maker], None] = {}
        self._held_lock: int | None = None

    @property
    def has_started(self) -> bool:
        return self._held_lock is not None

    @cached_property
    def files(self) -> RunFiles:
        return RunFiles(self.policy, self.state, self.spans, self.folder, self._client)

    def start(self) -> None:
        policy = self.policy
        self.state.create()
        self._held_lock = lock(f"{self.state.locks}/{self.id}")  # held until `close`, or this process's death
        prune(self.state, policy.pipeline, policy.keep)
        _remove_leftovers(self.state)
        self.files.visit(self.folder)  # which takes the first look at the artifacts
        # The same policy has the same hash on every machine, so paths and the secret are left out.
        rules = asdict(policy) | {"file": None, "notify": None, "artifacts": [each[1] for each in policy.artifacts]}
        self.log.write(
            Start(
                policy_sha256=digest_value(rules),
                floor=list(map(policy.recorded, policy.floor)),
                mode=policy.mode,
                expect_every_seconds=policy.expect_every,
                lock=self.id,
            )
        )

    def close(self) -> None:
        if self._held_lock is not None:
            with suppress(OSError):  # the next run removes what is left
                self.spans.end()
                os.unlink(f"{self.state.locks}/{self.id}")
            os.close(self._held_lock)
            self._held_lock = None

    @property
    def policies(self) -> list[Policy]:
        return [self.policy, *self.joined.values()]

    @property
    def is_halted(self) -> bool:
        return self.fault is not None and self.policy.enforcing

    def refusal(self, maker: Maker) -> str | None:
        return next(filter(None, (policy.refusal_of_maker(maker) for policy in self.policies)), None)

    def refusal_of_call(self, tool: str, maker: Maker) -> str | None:
        return next(filter(None, (policy.refusal_of_call(tool, maker) for policy in self.policies)), None)

    @property
    def weak_makers(self) -> list[Maker]:
        return list(filter(self.refusal, self._makers))

    @property
    def remedy(self) -> str:
        return next(filter(None, (remedy(self.policy, maker) for maker in self.weak_makers)), "")

    def judgement(self, *findings: Judgement) -> Judgement:
        """If the run ended now, with these findings too."""
        evidence = Evidence(self._makers, self._callers, [*self.findings, *findings])
        return worst(*(judge(policy, evidence) for policy in self.policies))

    def add_response(self, response: RunResponse) -> None:
        self.responses.append(response)
        self.add_maker(response.maker)

    def add_maker(self, maker: Maker) -> None:
        self._makers[maker] = None
        self._review()

    def add_call(self, call: Call) -> None:
        self.calls.append(call)
        if call.span:
            self._callers[call.tool, call.maker] = None
        self._review()

    def withdraw_call(self, call: Call) -> None:
        """The user's own rules kept it from running."""
        self.calls = [each for each in self.calls if each is not call]
        self._callers = {(each.tool, each.maker): None for each in self.calls if each.span}

    def add_finding(self, finding: Judgement) -> None:
        if finding not in self.findings:
            self.findings.append(finding)
            self._review()

    def fail(self, component: Component, reason: str) -> None:
        """A failure that leaves the run without proof."""
        if (finding := Judgement(UNVERIFIED, reason)) not in self.findings:
            try:
                self.log.write(Error(component=component, reason=reason))
            finally:
                self.add_finding(finding)

    def record_retry(self, model: str | None, discarded: int) -> None:
        attempt = 2 + sum(isinstance(event, Retry) for event in self.log.events)
        self.log.write(Retry(attempt=attempt, model=model and self.policy.recorded(model), discarded=discarded))

    def rewind(self, dropped: Iterable[RunResponse]) -> None:
        """For a retry, which goes on from before the fault."""
        gone = dict.fromkeys(dropped)
        self.responses = [response for response in self.responses if response not in gone]
        self.discarded += gone
        # A new answer is needed, so only a maker that still objects is carried over.
        self._makers = dict.fromkeys(each.maker for each in self.responses if self.refusal(each.maker))
        self.findings, self.fault = [], None
        self._review()

    def _review(self) -> None:
        self.revision += 1
        evidence = Evidence(self._makers, self._callers, self.findings)
        found = [each for each in (self.fault, *(objection(policy, evidence) for policy in self.policies)) if each]
        if found and (fault := worst(*found)) != self.fault:
            self.fault = fault
            if self.policy.enforcing:
                self.log.write(Halt(verdict=fault.verdict, reason=fault.reason))


def _remove_leftovers(state: StateDir) -> None:
    """Of runs that died, and what has been kept long enough."""
    for folder, days in ((state.withheld, 30), (state.halted, 400), (state.locks, 1), (state.active, 1)):
        for entry in os.scandir(folder):
            with suppress(OSError):  # another run was quicker
                is_old = entry.stat().st_mtime < time.time() - days * DAY
                if is_old and not is_locked(f"{state.locks}/{entry.name}"):
                    shutil.rmtree(entry.path) if entry.is_dir() else os.unlink(entry.path)
