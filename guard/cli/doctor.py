"""`model-floor doctor`."""

import sys

import click

from guard.cli.options import claude_option
from guard.cli.places import place_options
from guard.cli.terminal import labelled
from guard.client.program import find_client
from guard.config.sources import PolicyFlags
from guard.setup.doctor import Doctor
from guard.setup.installation import Place

_COLOURS = {"ok": "green", "note": "cyan", "problem": "red"}
_INDENT = 9


@click.command()
@place_options
@claude_option
def command(flags: PolicyFlags, scope: str | None, file: str | None, state_dir: str | None, claude: str | None) -> None:
    """By default it looks in every scope. It needs no key and spends nothing. Exits 1 if it finds a problem."""
    doctor = Doctor(flags, Place.chosen(scope, file) if scope or file else None, state_dir)
    healthy = True
    for diagnosis in doctor.examine(find_client(claude)):
        healthy &= diagnosis.level != "problem"
        click.echo(labelled(diagnosis.level, _INDENT, [diagnosis.text, diagnosis.remedy], _COLOURS[diagnosis.level]))
    sys.exit(not healthy)
