"""JSON and SHA-256 without `json` or `hashlib`, whose imports would double the time of a hook."""

from __future__ import annotations

import sys
from _json import encode_basestring_ascii, make_encoder

import jiter

if sys.version_info >= (3, 12):
    from _sha2 import sha256
else:
    from _sha256 import sha256  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_encode = make_encoder(None, repr, encode_basestring_ascii, None, ":", ",", False, False, False)


def loads(data: bytes) -> Any:
    """Raises ValueError for anything but JSON."""
    try:
        return jiter.from_json(data)
    except ValueError:
        # The client writes half a surrogate pair when it cuts text inside an emoji. Only `json` reads that.
        import json

        try:
            return json.loads(data.decode())
        except RecursionError:
            raise ValueError("nested too deeply") from None


def object_in(data: bytes) -> dict[str, Any] | None:
    """None for anything but a JSON object."""
    try:
        value = loads(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def dumps(value: object) -> str:
    """Compact ASCII JSON."""
    return "".join(_encode(value, 0))


def digest_bytes(data: bytes) -> str:
    return str(sha256(data).hexdigest())


def digest(text: str) -> str:
    return digest_bytes(text.encode(errors="backslashreplace"))


def digest_value(value: object) -> str:
    """The SHA-256 of compact ASCII JSON with sorted keys."""
    encode = make_encoder(None, repr, encode_basestring_ascii, None, ":", ",", True, False, True)
    return digest("".join(encode(value, 0)))
