"""Options and ways of speaking that the commands share."""

import functools
import json
import os
import shutil
import textwrap
from collections.abc import Callable
from typing import Any

import click

from guard.base.text import printable
from guard.config.sources import PolicyFlags
from guard.records.state import StateDir

Handler = Callable[..., None]

_VERDICT_COLOURS = {"approved": "green", "below_floor": "red"}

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


def tell(message: str) -> None:
    click.echo(f"model-floor: {printable(message)}", err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def verdict_mark(verdict: str) -> str:
    return click.style(printable(verdict), _VERDICT_COLOURS.get(verdict, "yellow"))


def wrapped(text: str, indent: int, hang: int = 0) -> list[str]:
    """Safe to print, and as wide as the terminal. Names and paths stay whole."""
    return textwrap.wrap(
        printable(text),
        max(shutil.get_terminal_size().columns, 40),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hang),
        break_long_words=False,
        break_on_hyphens=False,
    )
