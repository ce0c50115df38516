"""`model-floor verify`."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import click

from guard.base.text import printable
from guard.cli.json_output import print_json
from guard.cli.options import floor_options, json_option, state_option
from guard.cli.terminal import tell, verdict_mark, wrapped
from guard.cli.verify_diff import as_markdown, as_text
from guard.config.sources import PolicyFlags, policy_in_force
from guard.judge.verdict import REVIEW_EXIT, Verdict, worst
from guard.policy.rules import Policy
from guard.records.types import FileSeal
from guard.repository.review import Review, review
from guard.review.verify import Finding, named_files, verify

if TYPE_CHECKING:
    from guard.repository.signatures import PublicKey


@click.command()
@click.argument("artifacts", nargs=-1, metavar="[ARTIFACT]...")
@click.option("--diff", "base", metavar="BASE", help="Judge each line that the commits since BASE changed.")
@click.option("--allow-unrecorded", is_flag=True, help="With --diff, let pass the lines that no run claims.")
@click.option("--key", metavar="PUBLIC.pem", help="Approve only what `attest` signed with this key.")
@click.option("--format", "form", type=click.Choice(["text", "json", "markdown"]), help="Markdown needs --diff.")
@floor_options
@json_option
@state_option
def command(
    artifacts: tuple[str, ...],
    base: str | None,
    allow_unrecorded: bool,
    key: str | None,
    form: str | None,
    flags: PolicyFlags,
    as_json: bool,
    **_: object,
) -> None:
    """Needs only each file and its sidecar, or with --diff a clone.

    Exits 0 if all is approved, 3 if anything is below the floor, else 4.
    """
    if bool(artifacts) == (base is not None):
        raise click.UsageError("Name the artifacts, or give --diff BASE, but not both.")
    if artifacts and (allow_unrecorded or form == "markdown"):
        raise click.UsageError("--allow-unrecorded and --format markdown need --diff. For an artifact, try `show`.")
    if as_json and form not in (None, "json"):
        raise click.UsageError("Give --json or --format, but not both.")
    public_key, form = None, "json" if as_json else form
    if key is not None:
        from guard.repository.signatures import PublicKey  # cryptography is slow to import

        public_key = PublicKey(key)
    if base is None:
        sys.exit(REVIEW_EXIT[_show_files(named_files(artifacts), policy_in_force(flags), public_key, form)])
    sys.exit(REVIEW_EXIT[_show_review(review(base, flags, public_key, allow_unrecorded=allow_unrecorded), form)])


def _show_files(paths: list[str], policy: Policy, key: "PublicKey | None", form: str | None) -> Verdict:
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # hashing releases the GIL
        findings = list(pool.map(lambda path: verify(path, policy, key), paths))
    if form == "json":
        print_json(findings)
    else:
        click.echo("\n".join(line for finding in findings for line in _lines(finding)))
    return worst(*(finding.judgement for finding in findings)).verdict


def _show_review(found: Review, form: str | None) -> Verdict:
    if form == "json":
        files = [{"path": path, "lines": lines} for path, lines in found.counts().items()]
        print_json({"verdict": found.verdict, "files": files})
        for problem in found.problems:
            tell(problem)
    else:
        click.echo(as_markdown(found) if form == "markdown" else as_text(found))
    return found.verdict


def _lines(finding: Finding) -> list[str]:
    details = [finding.reason, *(_describe(finding.seal) if finding.seal else ()), *finding.remarks]
    head = f"{verdict_mark(finding.verdict)}  {printable(finding.artifact)}"
    return [head, *(line for detail in details if detail for line in wrapped(detail, 2, hang=2))]


def _describe(seal: FileSeal) -> list[str]:
    exceptions = seal.exceptions
    rules = [f"floor {' or '.join(seal.floor) or 'none'}"]
    rules += [f"effort {seal.effort}"] if seal.effort else []
    rules += ["the gateway's word is trusted"] if exceptions.trust_gateway else []
    rules += [
        f"{kind} {', '.join(names)}"
        for kind, names in (("allow", exceptions.allow), ("deny", exceptions.deny))
        if names
    ]
    for agent, rule in exceptions.agents.items():
        rules.append(
            f"agent {agent}: {' or '.join(rule.floor)}" + (f" with {', '.join(rule.tools)}" if rule.tools else "")
        )
    served = [each.describe() for each in seal.responses] + [f"{model} as advisor" for model in seal.advisors]
    return [
        f"sealed {seal.timestamp[:19].replace('T', ' ')} UTC by run {seal.run_id}",
        "; ".join(rules) + ("; observed only" if seal.mode == "observe" else ""),
        f"served by {', '.join(served) or 'no model'}",
    ]
