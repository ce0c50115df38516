"""Reading the small fields of JSON that is too large to hold in memory."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

PIECE = 1 << 18

_LONGEST_STRING = 2048  # enough for a model's name, as an ARN


def pieces_of(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, PIECE), b"")


def outline(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same JSON, less its long strings, which are its bulk, and its escapes, one of which msgspec rejects."""
    unfinished, backslash = b"", b""
    for piece in pieces:
        text = (backslash + piece).replace(b"\\\\", b"")
        backslash = b"\\" if text.endswith(b"\\") else b""
        parts = (unfinished + text.replace(b'\\"', b"").replace(b"\\", b"")).split(b'"')
        unfinished = b'"' + parts.pop()[: _LONGEST_STRING + 1] if len(parts) % 2 == 0 else b""
        parts[1::2] = [b"" if len(string) > _LONGEST_STRING else string for string in parts[1::2]]
        yield b'"'.join(parts)
