"""The help of `model-floor hook`. The hook itself starts in `guard.__main__`, ahead of the CLI's imports."""

import sys

import click

from guard.cli.options import policy_options, state_option
from guard.hooks import boundary


@click.command()
@policy_options
@state_option
def command(**_: object) -> None:
    """Takes any event. The policy comes from these options alone, so a file needs --config.

    A refusal, or any failure of the switch guard or the tool gate, is exit 2. `model-floor install` registers a
    faster form of this command, which also blocks when Python can't start.
    """
    boundary.main(sys.argv[2:])
