"""Decoding transcripts in bulk. It checks all of a line, but builds only what names a model or a file."""

from collections.abc import Iterator
from typing import Any, BinaryIO, TypedDict

import msgspec

from guard.base.codec import object_in
from guard.client.transcript import LONGEST_LINE

_PIECE = 1 << 18  # small enough to stay in the processor's cache


class _Named(TypedDict, total=False):
    type: Any
    model: Any


class _Input(TypedDict, total=False):
    file_path: Any
    notebook_path: Any


class _Block(TypedDict, total=False):
    type: Any
    id: Any
    name: Any
    input: _Input
    to: _Named
    tool_use_id: Any
    is_error: Any


class _Usage(TypedDict, total=False):
    iterations: list[_Named] | None


class _Message(TypedDict, total=False):
    id: Any
    model: Any
    content: list[_Block] | str
    usage: _Usage | None


class _Entry(TypedDict, total=False):
    type: Any
    subtype: Any
    uuid: Any
    timestamp: Any
    message: _Message
    requestedModel: Any
    attributionAgent: Any
    originalModel: Any
    fallbackModel: Any
    trigger: Any


_decode_lines = msgspec.json.Decoder(_Entry).decode_lines


def skim(file: BinaryIO) -> Iterator[Any]:
    """Each line's entry, or None for a line that is no JSON object."""
    while piece := file.read(_PIECE) + file.readline(LONGEST_LINE):
        try:
            entries: list[Any] = _decode_lines(piece)
        except (ValueError, RecursionError):  # an unknown shape or half a surrogate pair is not yet damage
            entries = [object_in(line) for line in piece.split(b"\n") if line.strip()]
        yield from entries
