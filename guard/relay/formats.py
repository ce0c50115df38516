"""The three forms of a response: server-sent events, an AWS event stream and plain JSON."""

import base64
import re
import struct
import zlib
from typing import Any

from guard.base.codec import dumps, object_in

LIMIT = 32 << 20  # for one event, one call's arguments or an unstreamed body
Event = dict[str, Any]

_BLANK_LINE = re.compile(rb"\n\n|[\r\n]\r\n?")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_FIELDS = (b"", b"event", b"data", b"id", b"retry")
_PING: Event = {"type": "ping"}
_AWS_ERRORS = {
    b"throttlingException": "rate_limit_error",
    b"serviceUnavailableException": "overloaded_error",
    b"validationException": "invalid_request_error",
}


class UnreadableError(Exception):
    """The message holds nothing of the response."""


class Splitter:
    """Cuts a body into events. Its first byte tells the form, since a gateway's Content-Type may be wrong."""

    def __init__(self) -> None:
        self.unread = bytearray()
        self._first = b""
        self._searched = 0

    def feed(self, data: bytes) -> None:
        self.unread += data
        self._first = self._first or data.lstrip(b" \t\r\n" + _BYTE_ORDER_MARK)[:1]

    def next(self, *, has_ended: bool) -> tuple[bytes, Event] | None:
        """A whole event and its bytes. What can't be read stays in `unread`."""
        if self._first == b"{":
            size, parse = len(self.unread) if has_ended else 0, _whole_body
        elif self._is_aws:
            size, parse = self._frame_size(), _aws_event
        else:
            size, parse = self._event_size() if self._first else 0, _sent_event
        if (size or len(self.unread)) > LIMIT:
            raise UnreadableError(f"a part of the response is larger than {LIMIT >> 20} MiB")
        if not size:
            return None
        raw = bytes(self.unread[:size])
        event = parse(raw)
        del self.unread[:size]
        self._searched = 0
        return raw, event

    def is_foreign(self) -> bool:
        """Whether what is left is something other than the start of an event."""
        name = bytes(self.unread[:64]).strip().partition(b":")[0]
        return not self._is_aws and not any(field.startswith(name) for field in _FIELDS)

    def encode(self, event: Event) -> bytes:
        data = dumps(event).encode()
        if not self._is_aws:
            return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), data)
        names = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}
        return aws_frame(names, b'{"bytes":"%s"}' % base64.b64encode(data))

    @property
    def _is_aws(self) -> bool:
        return self._first in (b"\0", b"\1")  # the high byte of a frame's length

    def _frame_size(self) -> int:
        if len(self.unread) < 12:
            return 0
        size, _, checksum = struct.unpack_from(">III", self.unread)
        if size < 16 or checksum != zlib.crc32(self.unread[:8]):
            raise UnreadableError("a frame of the event stream is damaged")
        return int(size) if size <= len(self.unread) else 0

    def _event_size(self) -> int:
        if self.unread.startswith((b"\n", b"\r")):
            return 1  # such as the end of a CRLF that came in two parts, which the client is waiting for
        if found := _BLANK_LINE.search(self.unread, self._searched):
            return found.end()
        self._searched = max(len(self.unread) - 1, 0)
        return 0


def aws_frame(headers: dict[bytes, bytes], payload: bytes) -> bytes:
    head = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(text)) + text for name, text in headers.items()
    )
    lengths = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    frame = lengths + zlib.crc32(lengths).to_bytes(4) + head + payload
    return frame + zlib.crc32(frame).to_bytes(4)


def _object(data: bytes) -> Event:
    if (event := object_in(data)) is None:
        raise UnreadableError("the response is not valid JSON")
    return event


def _whole_body(raw: bytes) -> Event:
    body = _object(raw.removeprefix(_BYTE_ORDER_MARK))
    # The client takes it for a message whatever its type says.
    if body.get("type") == "message" or ("model" in body and isinstance(body.get("content"), list)):
        return {"type": "whole_message", "message": body}
    return body if body.get("type") == "error" and "content" not in body else {}


def _sent_event(raw: bytes) -> Event:
    name, lines, is_foreign = b"", [], False
    for line in raw.splitlines():
        field, _, value = line.removeprefix(_BYTE_ORDER_MARK).partition(b":")
        if field == b"data":
            lines.append(value)
        elif field == b"event":
            name = value.strip()
        elif field not in _FIELDS:
            is_foreign = True
    data = b"\n".join(lines)
    if name == b"error":
        return (object_in(data) or {}) | {"type": "error"}
    if name.startswith((b"message", b"content_block")):
        return _object(data)
    # The client skips the rest, such as a comment or a gateway's `data: [DONE]`.
    return object_in(data) or ({} if is_foreign or (lines and name != b"ping") else _PING)


def _aws_event(raw: bytes) -> Event:
    if zlib.crc32(raw[:-4]) != int.from_bytes(raw[-4:]):
        raise UnreadableError("a frame of the event stream is damaged")
    end = 12 + int.from_bytes(raw[4:8])
    headers, payload = raw[12:end], raw[end:-4]
    if b":message-type\x07\x00\x05event" not in headers:
        kind = next((kind for name, kind in _AWS_ERRORS.items() if name in headers), "api_error")
        return {"type": "error", "error": {"type": kind}}
    encoded = _object(payload).get("bytes")
    try:
        return _object(base64.b64decode(encoded)) if encoded else {}
    except (TypeError, ValueError):
        raise UnreadableError("a frame of the event stream is damaged") from None
