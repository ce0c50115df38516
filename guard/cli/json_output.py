"""What `--json` prints."""

import json
import os
from contextlib import suppress

import click
import msgspec


def print_json(value: object) -> None:
    """A person gets it indented and in ASCII, which takes ten times as long."""
    if not os.isatty(1):
        with suppress(UnicodeEncodeError):  # only `json` can write a file name that is not UTF-8
            return click.echo(msgspec.json.encode(value))
    return click.echo(json.dumps(msgspec.to_builtins(value), indent=2))
