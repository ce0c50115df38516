"""JSON and SHA-256."""

import hashlib
import json
from typing import Any

import msgspec


def loads(data: bytes | msgspec.Raw) -> Any:
    """Raises ValueError for anything but JSON."""
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            # The client writes half a surrogate pair when it cuts text inside an emoji. Only `json` reads that.
            return json.loads(bytes(data).decode())
    except RecursionError:
        raise ValueError("nested too deeply") from None


def object_in(data: bytes) -> dict[str, Any] | None:
    """None for anything but a JSON object."""
    try:
        value = loads(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def text_of(fields: dict[str, Any], key: str) -> str | None:
    value = fields.get(key)
    return value if isinstance(value, str) and value else None


def dumps(value: object) -> str:
    """Compact ASCII JSON."""
    return json.dumps(value, separators=(",", ":"))


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(text: str) -> str:
    return digest_bytes(text.encode(errors="backslashreplace"))


def digest_value(value: object) -> str:
    """The SHA-256 of compact ASCII JSON with sorted keys."""
    return digest(json.dumps(value, separators=(",", ":"), sort_keys=True))
