"""`model-floor verify`."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import click
import msgspec

from guard.base.text import printable
from guard.cli.options import json_option, state_option
from guard.cli.terminal import print_json, verdict_mark, wrapped
from guard.config.sources import PolicyFlags, build_policy
from guard.records.sidecar import SUFFIX
from guard.records.story import FileSeal
from guard.records.verdict import REVIEW_EXIT, worst
from guard.review.verify import Finding, verify


@click.command()
@click.argument("artifacts", nargs=-1, required=True, metavar="ARTIFACT...")
@click.option("--floor", metavar="MODEL", multiple=True, help="Also hold the recorded responses to this floor.")
@json_option
@state_option
def command(artifacts: tuple[str, ...], floor: tuple[str, ...], as_json: bool, **_: object) -> None:
    """Needs only each file and its sidecar. Exits 0 if all are approved, 3 if one is below the floor, else 4."""
    floors = build_policy(PolicyFlags(os.getcwd(), floor=floor), b"", []).floor if floor else []
    # `verify drafts/*` names the sidecars too.
    paths = dict.fromkeys(path.removesuffix(SUFFIX) for path in artifacts)
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # hashing releases the GIL
        findings = list(pool.map(lambda path: verify(path, floors), paths))
    if as_json:
        print_json(msgspec.to_builtins(findings))
    else:
        click.echo("\n".join(line for finding in findings for line in _lines(finding)))
    sys.exit(REVIEW_EXIT[worst(*(finding.verdict for finding in findings))])


def _lines(finding: Finding) -> list[str]:
    details = [finding.reason, *(_describe(finding.seal) if finding.seal else ())]
    if finding.edit_of_unrecorded_text:
        details.append("it is an edit of text that no guarded run recorded")
    details += [f"a later run was halted and left it untouched: {run}" for run in finding.later_halted_runs[-3:]]
    head = f"{verdict_mark(finding.verdict)}  {printable(finding.artifact)}"
    return [head, *(line for detail in details if detail for line in wrapped(detail, 2, hang=2))]


def _describe(seal: FileSeal) -> list[str]:
    exceptions = seal.exceptions
    rules = [f"floor {' or '.join(seal.floor) or 'none'}"]
    rules += [
        f"{kind} {', '.join(names)}"
        for kind, names in (("allow", exceptions.allow), ("deny", exceptions.deny))
        if names
    ]
    for agent, rule in exceptions.agents.items():
        rules.append(
            f"agent {agent}: {' or '.join(rule.floor)}" + (f" with {', '.join(rule.tools)}" if rule.tools else "")
        )
    served = [f"{each.model} x{each.count}" + (f" ({each.agent})" if each.agent else "") for each in seal.responses]
    return [
        f"sealed {seal.timestamp[:19].replace('T', ' ')} UTC by run {seal.run_id}",
        "; ".join(rules) + ("; observed only" if seal.mode == "observe" else ""),
        f"served by {', '.join(served) or 'no model'}",
    ]
