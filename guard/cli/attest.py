"""`model-floor attest`."""

import sys

import click

from guard.base.text import printable
from guard.cli.options import floor_options, state_option
from guard.cli.terminal import tell
from guard.config.sources import PolicyFlags, policy_in_force
from guard.judge.verdict import APPROVED, REVIEW_EXIT, worst
from guard.repository.lines import SIGNATURE
from guard.repository.signatures import PrivateKey
from guard.review.verify import named_files, verify_with_seals


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="ARTIFACT|RECORD...")
@click.option("--key", required=True, metavar="PRIVATE.pem", help="A P-256 or Ed25519 key that the agent can't read.")
@floor_options
@state_option
def command(files: tuple[str, ...], key: str, flags: PolicyFlags, **_: object) -> None:
    """Writes FILE.sigstore.json beside each one that is approved, and exits as `verify` does."""
    signer, policy = PrivateKey(key), policy_in_force(flags)
    judgements = []
    for path in named_files(files):
        finding, seals = verify_with_seals(path, policy)
        judgements.append(finding.judgement)
        if finding.verdict == APPROVED and finding.sha256:
            signer.sign(path, finding.sha256, seals)
            click.echo(printable(path + SIGNATURE))
        else:
            tell(f"{path} was not signed: {finding.judgement}")
    sys.exit(REVIEW_EXIT[worst(*judgements).verdict])
