"""`model-floor check`."""

import sys

import click

from guard.base.text import printable
from guard.cli.json_output import print_json
from guard.cli.options import json_option, policy_options, state_option
from guard.cli.terminal import labelled
from guard.config.sources import PolicyFlags, load_policy
from guard.judge.verdict import BELOW_FLOOR, REVIEW_EXIT
from guard.policy.remedies import remedy
from guard.policy.rules import Maker, Policy
from guard.policy.validation import refuse_unchecked_promises


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="MODEL...")
@policy_options
@json_option
@state_option
def command(names: tuple[str, ...], flags: PolicyFlags, as_json: bool, **_: object) -> None:
    """Exits 3 if any is refused."""
    policy = load_policy(flags)
    refuse_unchecked_promises(policy)
    results = [_check(name, policy) for name in names]
    if as_json:
        print_json(results)
    else:
        for result in results:
            label, colour = ("approved", "green") if result["approved"] else ("refused", "red")
            reason = str(result["reason"])
            # The line to add to the policy must stay whole in a pipe, to be copied.
            click.echo(
                labelled(label, 10, [reason], colour) if sys.stdout.isatty() else f"{label:10}{printable(reason)}"
            )
    sys.exit(0 if all(result["approved"] for result in results) else REVIEW_EXIT[BELOW_FLOOR])


def _check(name: str, policy: Policy) -> dict[str, object]:
    model, refusal = policy.model(name), policy.refusal(name)
    reading = "" if not model or model.canonical == name else f", read as {policy.canonical(name)},"
    return {
        "name": name,
        "family": model and model.family,
        "version": ".".join(map(str, model.version)) if model and model.version else None,
        "approved": not refusal,
        "reason": refusal + remedy(policy, Maker(name)) if refusal else f"{name}{reading} meets the policy",
    }
