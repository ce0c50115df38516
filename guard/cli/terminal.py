"""How the commands speak. Text from outside is made printable here."""

import contextlib
import os
import re
import shutil
import textwrap

import click

from guard.base.files import write_all
from guard.base.text import printable

_VERDICT_COLOURS = {"approved": "green", "below_floor": "red"}


def tell(message: str) -> None:
    """One line in a log, and wrapped for a person."""
    line = f"model-floor: {message}"
    lines = wrapped(line, 0, hang=2) if os.isatty(2) else [printable(line)]
    with contextlib.suppress(OSError):  # a full or closed log must not change the exit status
        write_all(2, "".join(line + "\n" for line in lines).encode())


def verdict_mark(verdict: str) -> str:
    return click.style(printable(verdict), _VERDICT_COLOURS.get(verdict, "yellow"))


def markdown_code(text: str) -> str:
    """Names come from gateways and MCP servers, so markup in them must stay text. Safe in a table's cell too."""
    shown = printable(text)
    if re.fullmatch(r"[\w .,:;/()'$=-]+", shown):
        return f"`{shown}`"
    return "<code>" + re.sub(r"[^a-zA-Z0-9 ,.-]", lambda match: f"&#{ord(match[0])};", shown) + "</code>"


def labelled(label: str, width: int, rows: list[str], colour: str | None = None, hang: int = 0) -> str:
    """The rows in a column, with the label in the margin."""
    body = "\n".join(line for row in rows for line in wrapped(row, width, hang))
    return click.style(label.ljust(width), colour) + body[width:]


def wrapped(text: str, indent: int, hang: int = 0) -> list[str]:
    """As wide as the terminal. Names and paths stay whole."""
    return textwrap.wrap(
        printable(text),
        max(shutil.get_terminal_size().columns, 40),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hang),
        break_long_words=False,
        break_on_hyphens=False,
    )
