"""`model-floor install`."""

import shlex

import click

from guard.base.text import printable
from guard.cli.places import place_options
from guard.config.sources import PolicyFlags
from guard.setup.installation import Place, install

_ADVICE = {
    "local": "It names paths of this machine, so keep it out of version control.",
    "project": "Commit it with the policy. Everyone needs `model-floor` on their PATH.\n"
    "The client reads it only for sessions started in this very folder.",
    "managed": "Every user must be able to read this Python, this package and the policy.",
}


@click.command()
@place_options
def command(flags: PolicyFlags, scope: str | None, file: str | None, state_dir: str | None) -> None:
    """For sessions that `run` does not start. The default scope is local. Other settings are kept."""
    place = Place.chosen(scope, file)
    done = "Installed the hooks in" if install(place, flags, state_dir) else "The hooks were already in"
    click.echo(f"{done} {place}")
    if place.scope in _ADVICE:
        click.echo(_ADVICE[place.scope])
    doctor = shlex.join(["model-floor", "doctor", *(["--settings", file] if file else [])])
    click.echo(f"`{printable(doctor)}` proves that they fire.")
