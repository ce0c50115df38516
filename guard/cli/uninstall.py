"""`model-floor uninstall`."""

import click

from guard.cli.places import place_options
from guard.setup.installation import Place, uninstall


@click.command()
@place_options
def command(scope: str | None, file: str | None, **_: object) -> None:
    """The default scope is local. Other settings, and all records, are kept."""
    place = Place.chosen(scope, file)
    done = "Removed the hooks from" if uninstall(place) else "There are no model-floor hooks in"
    click.echo(f"{done} {place}")
