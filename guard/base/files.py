"""File operations that stay right when several processes use the file, or one of them dies."""

import fcntl
import hashlib
import io
import os
import select
import shutil
import stat
from collections.abc import Iterator
from typing import IO

_BLOCK = 1 << 16


def open_regular(path: str, flags: int = os.O_RDONLY) -> int:
    """A descriptor of a regular file. A pipe or a device in its place would hang the caller."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(22, "Not a regular file", path)
    return descriptor


def reading(path: str) -> io.BufferedReader:
    return io.BufferedReader(io.FileIO(open_regular(path)), _BLOCK)


def read_bytes(path: str) -> bytes:
    with reading(path) as file:
        return file.read()


def sha256_of(path: str) -> str | None:
    """None if there is no such file."""
    try:
        descriptor = open_regular(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        # `hashlib.file_digest` clears a large buffer for each file, which takes longer than hashing a small one.
        digest = hashlib.sha256()
        while data := os.read(descriptor, _BLOCK):
            digest.update(data)
        return digest.hexdigest()
    finally:
        os.close(descriptor)


def located(path: str) -> str:
    """One spelling for each place. A link keeps its own name, so that its sidecar stands beside it."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # the client makes the standard error that it shares with us non-blocking, for good
            select.select([], [descriptor], [])


def append_lines(path: str, lines: list[str], *, sync: bool = False) -> None:
    """Append whole lines, never through a link. A torn last line is closed first, so that it costs no other."""
    descriptor = _lock_for_append(path)
    try:
        size = os.fstat(descriptor).st_size
        torn = size > 0 and os.pread(descriptor, 1, size - 1) != b"\n"
        write_all(descriptor, ("\n" * torn + "".join(line + "\n" for line in lines)).encode())
        if sync:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _lock_for_append(path: str) -> int:
    while True:
        descriptor = open_regular(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if os.fstat(descriptor).st_nlink:  # else it was pruned while we waited
            return descriptor
        os.close(descriptor)


def replace_file(path: str, data: bytes | IO[bytes], *, mode: int = 0o666, sync: bool = False) -> None:
    """Readers see the old content or the new, never a part. `mode` is for a new file; an old one keeps its own."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name[:100]}.{os.urandom(4).hex()}.tmp")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            if os.path.exists(path):
                os.fchmod(descriptor, stat.S_IMODE(os.stat(path).st_mode))
            shutil.copyfileobj(io.BytesIO(data) if isinstance(data, bytes) else data, file)
            file.flush()
            if sync:
                os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def lock(path: str) -> int:
    """Wait for an exclusive lock. Closing the descriptor, or dying, releases it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def is_locked(path: str) -> bool:
    """Whether a living process holds `lock(path)`. Needs only read access."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def size_of(path: str) -> int:
    """-1 for a file that isn't there."""
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return -1


def lines_backwards(path: str) -> Iterator[tuple[int, bytes]]:
    """Each line with its offset, the last one first."""
    with reading(path) as file:
        position = file.seek(0, os.SEEK_END)
        head = b""
        while position:
            step = min(position, max(_BLOCK, len(head)))  # doubling keeps a long line linear
            position -= step
            chunk = os.pread(file.fileno(), step, position) + head
            end = position + len(chunk)
            head, *lines = chunk.split(b"\n")
            for line in reversed(lines):
                end -= len(line) + 1
                yield end + 1, line
        yield 0, head
