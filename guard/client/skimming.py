"""Decoding transcripts in bulk. It checks all of a line, but builds only what names a model or a file."""

import os
from collections.abc import Iterator
from io import BufferedReader
from typing import Any, TypedDict

import msgspec

from guard.base.codec import object_in
from guard.client.transcript import LONGEST_LINE

_PIECE = 1 << 20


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


def skim(file: BufferedReader) -> Iterator[Any]:
    """Each line's entry, or None for a line that is no JSON object."""
    buffer = bytearray(_PIECE)  # used again and never joined, as copying costs as much as decoding
    while size := file.readinto(buffer):
        whole_lines = buffer.rfind(b"\n", 0, size) + 1
        file.seek(whole_lines - size, os.SEEK_CUR)
        yield from _entries(memoryview(buffer)[:whole_lines] or file.readline(LONGEST_LINE))


def _entries(lines: bytes | memoryview) -> list[Any]:
    try:
        return _decode_lines(lines)
    except (ValueError, RecursionError):  # an unknown shape or half a surrogate pair is not yet damage
        return [object_in(line) for line in bytes(lines).split(b"\n") if line.strip()]
