"""The record file beside an artifact."""

import os

from guard.base.files import append_lines, open_regular

SUFFIX = ".models.jsonl"
_LARGEST = 256 << 20
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def is_sidecar(path: str) -> bool:
    return path.lower().endswith(SUFFIX)  # macOS ignores letter case in names


def append(artifact: str, lines: list[str], *, sync: bool = False) -> None:
    os.makedirs(os.path.dirname(artifact), exist_ok=True)
    append_lines(artifact + SUFFIX, lines, sync=sync)


def content_of(artifact: str) -> bytes:
    """Empty if there is no sidecar."""
    try:
        with open(open_regular(artifact + SUFFIX), "rb") as file:
            if os.fstat(file.fileno()).st_size > _LARGEST:
                raise OSError(27, "The sidecar is larger than 256 MiB", artifact + SUFFIX)
            return file.read().removeprefix(_BYTE_ORDER_MARK)
    except (FileNotFoundError, NotADirectoryError):
        return b""
