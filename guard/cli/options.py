"""Options that the commands share."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from guard.config.sources import PolicyFlags
from guard.records.state import StateDir

Handler = Callable[..., None]

_POLICY_OPTIONS = (
    click.option("--config", metavar="FILE", help="The policy file. Default: ./model-floor.toml."),
    click.option("--floor", metavar="MODEL", multiple=True, help="The weakest model that will do. Repeatable."),
    click.option("--pipeline", metavar="NAME", help="The name in records and metrics. Default: the folder's."),
    click.option("--artifact", metavar="PATH", multiple=True, help="A file or glob to seal. Repeatable."),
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


def policy_options(handler: Handler) -> Handler:
    """The handler gets them as one `flags`."""

    @functools.wraps(handler)
    def with_flags(**values: Any) -> None:
        given = {name: values.pop(name) for name in ("config", "floor", "pipeline", "artifact", "mode")}
        handler(flags=PolicyFlags(os.getcwd(), **given), **values)

    decorated: Handler = with_flags
    for option in reversed(_POLICY_OPTIONS):
        decorated = option(decorated)
    return decorated
