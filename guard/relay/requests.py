"""What a request says of itself, read without holding a large body in memory."""

import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import IO
from urllib.parse import unquote

import msgspec

from guard.base.outline import outline, pieces_of
from guard.relay.compression import DamagedError, decoder_for
from guard.relay.exchange import Request
from guard.relay.link import Headers

IN_MEMORY = 4 << 20  # a larger body waits in a file that has no name

_HINTS = {
    b"x-claude-code-request-class",
    b"x-claude-1p-request-class",
    b"x-claude-code-agent-type",
    b"x-claude-code-auxiliary-type",
    b"x-claude-code-compaction",
    b"x-claude-code-context-compacted",
    b"x-claude-code-prev-tool-durations",
    b"x-claude-code-prompt-id",
}
_MODEL_IN_PATH = re.compile(r"/model/(.+)/invoke(?:-with-response-stream)?$|/models/([^/]+):(?:streamR|r)awPredict$")
_LARGEST_OUTLINE = 64 << 20  # no request for a model's response comes near it


class Purpose(Enum):
    MESSAGE = auto()
    PROBE = auto()  # on a cloud provider, the client first asks each tier of model for one token, to see if it exists
    OTHER = auto()


class _OutputConfig(msgspec.Struct):
    effort: object = None


class _Body(msgspec.Struct):
    model: object = None
    max_tokens: object = None
    output_config: _OutputConfig | None = None


def read_request(target: bytes, headers: Mapping[bytes, bytes], body: IO[bytes]) -> tuple[Request, Purpose]:
    def header(name: bytes) -> str | None:
        return unquote(headers.get(name, b"")) or None

    fields = _read_body(body, headers.get(b"content-encoding", b""))
    path = unquote(target.partition(b"?")[0])
    in_path = _MODEL_IN_PATH.search(path)
    model = (in_path[1] or in_path[2]) if in_path else fields.model
    effort = fields.output_config and fields.output_config.effort
    version = re.match(r"claude-cli/(\d[\d.]*)", header(b"user-agent") or "")
    request = Request(
        model=model if isinstance(model, str) else None,
        effort=effort if isinstance(effort, str) else None,
        session=header(b"x-claude-code-session-id"),
        request_class=header(b"x-claude-code-request-class"),
        agent_id=header(b"x-claude-code-agent-id"),
        agent_type=header(b"x-claude-code-agent-type"),
        refused_by=header(b"x-cc-fallback-from-model"),
        client_version=version[1] if version else None,
    )
    if fields.max_tokens == 1 and request.request_class is None:
        return request, Purpose.PROBE
    if model == "count-tokens" or path.endswith(("/count_tokens", "/count-tokens")):
        return request, Purpose.OTHER
    is_for_message = in_path or path.endswith("/v1/messages") or (model and fields.max_tokens)
    return request, Purpose.MESSAGE if is_for_message else Purpose.OTHER


def without_hints(headers: Headers) -> Headers:
    """Those that an AWS signature covers have to stay."""
    authorization = b"".join(value for name, value in headers if name.lower() == b"authorization")
    signed = re.search(rb"SignedHeaders=([^,]*)", authorization)
    unwanted = _HINTS - set(signed[1].split(b";") if signed else ())
    return [(name, value) for name, value in headers if name.lower() not in unwanted]


def _read_body(body: IO[bytes], encoding: bytes) -> _Body:
    decode = decoder_for(encoding)
    if not encoding and body.seek(0, 2) <= IN_MEMORY:
        body.seek(0)
        if fields := _fields(body.read()):
            return fields
    outlined = bytearray()
    with suppress(DamagedError):
        for piece in outline(decode(pieces_of(body)) if decode else ()):
            outlined += piece
            if len(outlined) > _LARGEST_OUTLINE:
                break
    return _fields(outlined) or _Body()


def _fields(data: bytes | bytearray) -> _Body | None:
    try:
        return msgspec.json.decode(data, type=_Body)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
