"""A decoder for reading transcripts in bulk. It checks all of a line, but builds only what names a model or a file."""

from typing import Any, TypedDict

import msgspec

from guard.base.codec import loads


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


_decode = msgspec.json.Decoder(_Entry).decode


def skim(line: bytes) -> Any:
    try:
        return _decode(line)
    except (ValueError, RecursionError):  # an unknown shape or half a surrogate pair is not yet damage
        return loads(line)
