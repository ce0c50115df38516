"""The lines of a transcript. Their bulky parts stay undecoded until they are needed."""

import json
from typing import Any

import msgspec
from msgspec import Raw

LONGEST_LINE = 128 << 20

_NULL = Raw(b"null")


class Named(msgspec.Struct, gc=False):
    type: str | None = None
    model: object = None


class Block(msgspec.Struct, gc=False):
    """New kinds of block appear, and may use these keys for anything."""

    type: str | None = None
    text: Raw = _NULL
    id: object = None
    name: object = None
    input: Raw = _NULL
    before: object = msgspec.field(default=None, name="from")
    after: object = msgspec.field(default=None, name="to")
    tool_use_id: object = None
    is_error: object = None
    content: Raw = _NULL


class Usage(msgspec.Struct, gc=False):
    iterations: list[Named] | None = None


class Message(msgspec.Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[Block] | str | None = None
    stop_reason: object = None
    usage: Usage | None = None


class Outcome(msgspec.Struct, gc=False, rename="camel"):
    agent_id: object = None
    resolved_model: object = None
    background_task_id: object = None


class Line(msgspec.Struct, gc=False, rename="camel"):
    type: str | None = None
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    prompt_id: str | None = None
    timestamp: str | None = None
    version: str | None = None
    message: Message | None = None
    effort: str | int | None = None
    requested_model: str | None = None
    attribution_agent: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    tool_use_result: Outcome | str | list[Raw] | None = None
    tool_denial_kind: str | None = None
    original_model: str | None = None
    fallback_model: str | None = None
    trigger: str | None = None
    attachment: Raw = _NULL
    content: Raw = _NULL
    data: Raw = _NULL
    parent_call: str | None = msgspec.field(default=None, name="parentToolUseID")
    custom_title: str | None = None

    @property
    def blocks(self) -> list[Block]:
        content = self.message and self.message.content
        if isinstance(content, str):
            return [Block("text", Raw(msgspec.json.encode(content)))]
        return content or []

    @property
    def is_prompt(self) -> bool:
        """Whether a person or a host began a turn here. Meta lines are the client's own additions to a turn."""
        return self.type == "user" and not (self.is_meta or self.is_compact_summary or self.has_results)

    @property
    def has_results(self) -> bool:
        content = self.message and self.message.content
        return isinstance(content, list) and any(block.type == "tool_result" for block in content)

    @property
    def is_compaction(self) -> bool:
        return self.subtype == "compact_boundary"


_decoder = msgspec.json.Decoder(Line)
_first_value = json.JSONDecoder().raw_decode
decode_sound_lines = _decoder.decode_lines  # raises at anything unusual, which `records_on` may still read


def decode_line(data: bytes) -> Line | None:
    """None for anything but one whole record."""
    records = records_on(data)
    return records[0] if len(records) == 1 else None


def records_on(data: bytes) -> list[Line | None]:
    """The records on a line, which holds two if a newline was lost. None stands for damage."""
    try:
        return [_decoder.decode(data)]
    except (ValueError, RecursionError):
        rest = data.decode(errors="replace").strip()
    records: list[Line | None] = []
    try:
        while rest:
            fields, end = _first_value(rest)  # unlike msgspec, it reads the half of an emoji that the client may cut
            records.append(_without_odd_keys(fields) if isinstance(fields, dict) else None)
            rest = rest[end:].lstrip()
    except (ValueError, RecursionError):
        records.append(None)
    return records


def _without_odd_keys(fields: dict[str, Any]) -> Line | None:
    """A key of an unexpected type is damage only where it may hide who responded."""
    sound = {key: value for key, value in fields.items() if _as_line({key: value})}
    return _as_line(sound) if "message" in sound or fields.get("type") != "assistant" else None


def _as_line(fields: dict[str, Any]) -> Line | None:
    try:
        return _decoder.decode(json.dumps(fields, ensure_ascii=False).encode(errors="replace"))
    except ValueError:
        return None
