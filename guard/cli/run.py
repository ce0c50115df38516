"""`model-floor run`."""

import math
import os
import sys
from collections import Counter

import click

from guard.base.errors import UsageError
from guard.cli.options import policy_options, state_option
from guard.cli.terminal import tell
from guard.client.command import Command
from guard.config.snapshot import command_policy
from guard.config.sources import PolicyFlags
from guard.evidence.artifacts import located
from guard.policy.rules import Policy
from guard.records.state import StateDir
from guard.records.verdict import APPROVED
from guard.run.attempts import Job
from guard.run.guarded import Outcome, run_guarded

_CALLS_SHOWN = 20


@click.command(context_settings={"allow_interspersed_args": False})
@policy_options
@click.option("--output", metavar="FILE", help="Write approved output to this file, as an artifact.")
@click.option("--retries", type=click.IntRange(0, 100), default=0, metavar="N", help="Rewind and go on after a halt.")
@click.option(
    "--retry-wait",
    type=click.FloatRange(0, 86400),
    default=30,
    metavar="SECONDS",
    help="The wait before the first retry; it doubles each time. Default: 30.",
)
@state_option
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="-- claude -p ...")
def command(
    flags: PolicyFlags, output: str | None, retries: int, retry_wait: float, state: StateDir, words: tuple[str, ...]
) -> None:
    """Exits 0 if approved, 3 if below the floor, 4 if unverified and 1 if the client failed."""
    if math.isnan(retry_wait):
        raise UsageError("--retry-wait: give a number of seconds.")
    policy = command_policy(flags, state)
    target = located(os.path.expanduser(output)) if output else None
    outcome = run_guarded(Job(Command.parse(words), policy, state, tell, target, retries, retry_wait))
    for line in _report(outcome, policy):
        tell(line)
    sys.exit(outcome.status)


def _report(outcome: Outcome, policy: Policy) -> list[str]:
    lines = list(outcome.notes)
    activity = outcome.seal.activity if outcome.seal else None
    if activity and activity.records and outcome.verdict != APPROVED and activity.responses and policy.enforcing:
        calls = Counter(call.label for call in activity.calls)
        shown = [label if times == 1 else f"{label} ({times} times)" for label, times in calls.items()]
        more = f", and more: see `model-floor show --run {outcome.run_id}`" if len(shown) > _CALLS_SHOWN else ""
        lines.append(f"calls that went through: {', '.join(shown[:_CALLS_SHOWN]) or 'none'}{more}")
    if outcome.withheld:
        lines.append(f"the output is kept for 30 days in {outcome.withheld}")
    models = Counter(policy.recorded(response.model) for response in activity.kept) if activity else {}
    served = ", ".join(f"{model} x{times}" for model, times in models.items()) or "no responses"
    verdict = f"{outcome.verdict}: {outcome.reason}" if outcome.reason else outcome.verdict
    if outcome.seal and outcome.seal.untouched and outcome.verdict == APPROVED:
        served += f"; left unchanged: {', '.join(outcome.seal.untouched)}"
    return [*lines, f"{verdict}; {served}; run {outcome.run_id}{'' if policy.enforcing else ' (observed only)'}"]
