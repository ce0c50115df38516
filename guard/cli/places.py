"""The options that `install`, `uninstall` and `doctor` share."""

import click

from guard.cli.options import Handler, policy_options
from guard.client.settings import SCOPES


def place_options(handler: Handler) -> Handler:
    scope = click.option("--scope", type=click.Choice(SCOPES), help="Which of the client's settings files.")
    file = click.option("--settings", "file", metavar="FILE", help="This settings file, in place of a scope.")
    state = click.option("--state-dir", metavar="DIR", help="Where the hooks keep their records.")
    return policy_options(scope(file(state(handler))))
