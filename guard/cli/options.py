"""Options that the commands share."""

import functools
import os
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from guard.config.sources import PolicyFlags
from guard.records.state import StateDir

Handler = Callable[..., None]

_FLOOR_OPTIONS = (
    click.option("--config", metavar="FILE", help="The policy file. Default: ./model-floor.toml."),
    click.option("--floor", metavar="MODEL", multiple=True, help="The weakest model that will do. Repeatable."),
    click.option("--effort", metavar="LEVEL", help="The least effort that will do: low, medium, high, xhigh or max."),
)
_JOB_OPTIONS = (
    click.option("--pipeline", metavar="NAME", help="The name in records and metrics. Default: the folder's."),
    click.option("--artifact", metavar="PATH", multiple=True, help="A file or pattern to seal. Repeatable."),
    click.option("--mode", metavar="MODE", help="enforce (default), or observe to only record and alert."),
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
claude_option = click.option("--claude", metavar="PATH", help="The client. Default: `claude` on PATH.")
state_option = click.option(
    "--state-dir",
    "state",
    metavar="DIR",
    callback=lambda _context, _option, value: StateDir.locate(value),
    help="Default: $MODEL_FLOOR_STATE_DIR, else ~/.local/state/model-floor.",
)


def floor_options(handler: Handler) -> Handler:
    """The handler gets them, and any other option that is named after a policy flag, as one `flags`."""

    @functools.wraps(handler)
    def with_flags(**values: Any) -> None:
        given = {each.name: values.pop(each.name) for each in fields(PolicyFlags) if each.name in values}
        handler(flags=PolicyFlags(os.getcwd(), **given), **values)

    return _with(_FLOOR_OPTIONS, with_flags)


def policy_options(handler: Handler) -> Handler:
    """`floor_options`, and those that describe a job."""
    return floor_options(_with(_JOB_OPTIONS, handler))


def _with(options: tuple[Callable[[Handler], Handler], ...], handler: Handler) -> Handler:
    for option in reversed(options):
        handler = option(handler)
    return handler
