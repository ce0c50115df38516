"""What `--json` prints."""

import json
import os
from contextlib import suppress

import click
import msgspec


def print_json(value: object) -> None:
    """In ASCII, so that a log shows any name as text. Indented only for a person."""
    with suppress(UnicodeEncodeError):  # a file name that is not UTF-8
        if not os.isatty(1) and (encoded := msgspec.json.encode(value)).isascii():
            return click.echo(encoded)  # ten times as fast
    return click.echo(json.dumps(msgspec.to_builtins(value), indent=2 if os.isatty(1) else None))
