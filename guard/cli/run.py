"""`model-floor run`."""

import math
import os
import sys
from collections import Counter
from typing import NoReturn

import click

from guard.base.errors import UsageError
from guard.base.files import located
from guard.cli.options import policy_options, state_option
from guard.cli.terminal import tell
from guard.client.command import Command, client_position
from guard.config.sources import PolicyFlags, load_policy
from guard.judge.verdict import APPROVED
from guard.policy.validation import refuse_unchecked_promises
from guard.records.state import StateDir
from guard.run.guarded import Outcome, run_guarded
from guard.run.job import Job

_CALLS_SHOWN = 20


@click.command(context_settings={"allow_interspersed_args": False})
@policy_options
@click.option("--output", metavar="FILE", help="Write approved output to this file, as an artifact.")
@click.option("--git", is_flag=True, default=None, help="Record which model wrote each line of the repository.")
@click.option("--commit", is_flag=True, default=None, help="Commit the run's records at its end.")
@click.option("--witness", metavar="WITNESS", help="auto (default), relay or transcript.")
@click.option(
    "--retries", type=click.IntRange(0, 100), metavar="N", help="Ask again after an overload or a weak answer."
)
@click.option(
    "--retry-wait",
    type=click.FloatRange(0, 86400),
    metavar="SECONDS",
    help="The wait before the first retry; it doubles each time. Default: 30.",
)
@state_option
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(flags: PolicyFlags, output: str | None, state: StateDir, words: tuple[str, ...]) -> None:
    """Exits 0 if approved, 3 if below the floor, 4 if unverified and 1 if the command failed."""
    if flags.retry_wait and math.isnan(flags.retry_wait):
        raise UsageError("--retry-wait: give a number of seconds.")
    policy = load_policy(flags)
    if not words or (client_position(words) == 0 and not Command.parse(words).is_headless):
        raise UsageError("after the two dashes, give a script or the client's own command with -p: -- claude -p PROMPT")
    run_and_exit(Job(list(words), policy, state, tell, located(os.path.expanduser(output)) if output else None))


def run_and_exit(job: Job) -> NoReturn:
    refuse_unchecked_promises(job.policy)
    outcome = run_guarded(job)
    for line in [*outcome.notes, *_details(outcome), _last_line(outcome)]:
        tell(line)
    sys.exit(outcome.status)


def _details(outcome: Outcome) -> list[str]:
    run, lines = outcome.run, []
    if outcome.sealed and outcome.judgement.verdict != APPROVED and run.responses and run.policy.enforcing:
        calls = Counter(call.label for call in run.calls if call.span)
        shown = [label if times == 1 else f"{label} ({times} times)" for label, times in calls.items()]
        more = f", and more: see `model-floor show --run {run.id}`" if len(shown) > _CALLS_SHOWN else ""
        lines.append(f"calls that went through: {', '.join(shown[:_CALLS_SHOWN]) or 'none'}{more}")
    if outcome.sealed and outcome.judgement.verdict == APPROVED:
        lines += [
            f"nothing changed under {pattern}" for pattern in run.files.artifacts.unmatched(outcome.sealed.changed)
        ]
    return [*lines, f"the output is kept for 30 days in {outcome.withheld}"] if outcome.withheld else lines


def _last_line(outcome: Outcome) -> str:
    run, sealed = outcome.run, outcome.sealed
    models = Counter(run.policy.recorded(response.maker.model) for response in run.responses)
    served = ", ".join(f"{model} x{times}" for model, times in models.items()) or "no responses"
    if sealed and sealed.untouched and outcome.judgement.verdict == APPROVED:
        served += f"; left unchanged: {', '.join(sealed.untouched)}"
    return f"{outcome.judgement}; {served}; run {run.id}{'' if run.policy.enforcing else ' (observed only)'}"
