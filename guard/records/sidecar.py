"""The record file beside an artifact."""

from __future__ import annotations

import os

from guard.base.codec import dumps, object_in
from guard.base.files import append_lines, open_regular

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.records.journal import Record

SUFFIX = ".models.jsonl"
_LARGEST = 256 << 20
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def is_sidecar(path: str) -> bool:
    return path.lower().endswith(SUFFIX)  # macOS ignores letter case in names


def append(artifact: str, records: list[Record], *, sync: bool = False) -> None:
    os.makedirs(os.path.dirname(artifact), exist_ok=True)
    append_lines(artifact + SUFFIX, [dumps(record) for record in records], sync=sync)


def content_of(artifact: str) -> bytes:
    """Empty if there is no sidecar."""
    try:
        with open(open_regular(artifact + SUFFIX), "rb") as file:
            if os.fstat(file.fileno()).st_size > _LARGEST:
                raise OSError(27, "The sidecar is larger than 256 MiB", artifact + SUFFIX)
            return file.read().removeprefix(_BYTE_ORDER_MARK)
    except FileNotFoundError:
        return b""


def read(artifact: str) -> list[Record | None]:
    """None stands for a damaged line."""
    return [object_in(line) for line in content_of(artifact).split(b"\n") if line.strip()]


def sha256_of(artifact: str) -> str | None:
    """None if there is no such file."""
    import hashlib  # slow to import, and the gate never hashes a file

    try:
        with open(open_regular(artifact), "rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (FileNotFoundError, NotADirectoryError):
        return None
