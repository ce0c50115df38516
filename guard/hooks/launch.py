"""Starting the guard process of a client with installed hooks, for the first hook that finds none."""

import _socket
import fcntl
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from guard.hooks.boundary import check_private, connect


def start_guard(path: str) -> _socket.socket:
    """The socket listens before the process starts, so hooks wait in its queue, and fail at once if it dies."""
    with folder_locked(path):  # the hooks of two scopes come at the same time
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return connect(path)
        follows_a_death = os.path.exists(path)
        with listen(path) as listener:
            code = f"import sys; sys.path[:] = {list(map(os.path.abspath, sys.path))!a}; "
            code += f"from guard.hooks.process import main; main({path!a}, {listener.fileno()}, {follows_a_death})"
            cache = ["-X", f"pycache_prefix={sys.pycache_prefix}"] if sys.pycache_prefix else []
            subprocess.Popen(
                [sys.executable, "-I", "-S", *cache, "-c", code],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                pass_fds=[listener.fileno()],
                start_new_session=True,  # so that it outlives a client whose whole group is killed
            )
            return connect(path)


@contextmanager
def folder_locked(path: str) -> Iterator[None]:
    """Makes the socket's folder, if need be."""
    folder = os.path.dirname(path)
    os.makedirs(folder, 0o700, exist_ok=True)
    check_private(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def listen(path: str) -> socket.socket:
    with suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(128)
    return listener
