"""The guard process's end of the stub's socket."""

import os
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from guard.client.payloads import Reply
from guard.hooks.boundary import SILENCE
from guard.hooks.launch import folder_locked, listen

TICK = 0.25


class CancelledError(Exception):
    """The stub has gone: the client cancelled its call, or is gone too."""


@dataclass(eq=False)
class Message:
    """All that a stub was given."""

    words: list[str]
    variables: dict[str, str]
    folder: str
    payload: bytes
    connection: socket.socket
    # Until then the stub is told to go on waiting. A guard that is stuck for longer fails closed.
    busy_until: float = 0

    def allow(self, seconds: float) -> None:
        self.busy_until = time.monotonic() + seconds - SILENCE

    @property
    def is_cancelled(self) -> bool:
        waiting = select.poll()
        waiting.register(self.connection, select.POLLIN)
        return bool(waiting.poll(0))


class Server:
    """Answers each message in a thread of its own."""

    def __init__(self, path: str, answer: Callable[[Message], Reply], listener: socket.socket | None = None) -> None:
        self.path = path
        self._answer = answer
        self._listener = listener or self._listen()
        self._waiting: set[Message] = set()
        self._sending = threading.Lock()
        self._is_open = True
        self._last_answer = time.monotonic()
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._waiting else time.monotonic() - self._last_answer

    def close(self) -> None:
        self._is_open = False
        with suppress(OSError):
            os.unlink(self.path)

    def _listen(self) -> socket.socket:
        with folder_locked(self.path):
            return listen(self.path)

    def _accept(self) -> None:
        last_beat = time.monotonic()
        while self._is_open:
            with suppress(OSError):  # out of descriptors, or nobody called
                self._listener.settimeout(TICK)
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()
            if time.monotonic() > last_beat + 1:
                last_beat = time.monotonic()
                self._beat()
            if self._is_open and not os.path.exists(self.path):  # something has cleaned the temporary folder
                with suppress(Exception), self._listener:
                    self._listener = self._listen()
        self._listener.close()

    def _beat(self) -> None:
        with self._sending:
            for message in self._waiting:
                if time.monotonic() < message.busy_until:
                    with suppress(OSError):
                        message.connection.send(b"\n", socket.MSG_DONTWAIT)

    def _serve(self, connection: socket.socket) -> None:
        """A stub that gets no reply fails closed, so nothing more need be done about an error here."""
        with connection, suppress(OSError, ValueError, CancelledError):
            message = _receive(connection)
            with self._sending:
                self._waiting.add(message)
            try:
                reply = self._answer(message)
            finally:
                with self._sending:
                    self._waiting.remove(message)
                    self._last_answer = time.monotonic()
            connection.sendall(b"%d\0%b\0%b\0" % reply.encoded())


def _receive(connection: socket.socket) -> Message:
    with connection.makefile("rb") as stream:
        length = int(stream.read(10))
        data = stream.read(length)
    if len(data) < length:
        raise CancelledError
    word_count, variable_count, rest = data.split(b"\0", 2)
    *fields, payload = rest.split(b"\0", 1 + int(word_count) + int(variable_count))
    folder, *texts = map(os.fsdecode, fields)
    words, variables = texts[: int(word_count)], texts[int(word_count) :]
    environment = {name: value for name, _, value in (each.partition("=") for each in variables)}
    return Message(words, environment, folder, payload, connection)
