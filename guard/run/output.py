"""The client's standard output. `| publish` ignores exit codes, so an answer goes out only once it is approved."""

import os
import tempfile
from collections.abc import Callable
from typing import IO

from guard.base.codec import dumps, object_in
from guard.base.files import write_all
from guard.client.payloads import signed
from guard.client.stream import answered_response, is_result, rejected_result, reports_start_hook

_PIECE = 1 << 20


class Spool:
    """Output that waits, in memory while it is small."""

    def __init__(self, folder: str | None) -> None:
        self._file = tempfile.SpooledTemporaryFile(_PIECE, dir=folder)  # noqa: SIM115

    def __len__(self) -> int:
        return self._file.seek(0, os.SEEK_END)

    def add(self, data: bytes) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(data)

    def clear(self) -> None:
        self._file.truncate(0)

    def stream(self) -> IO[bytes]:
        self._file.seek(0)
        return self._file

    def last(self, size: int) -> bytes:
        self._file.seek(max(len(self) - size, 0))
        return self._file.read()

    def pour(self, into: Callable[[bytes], None]) -> None:
        stream = self.stream()
        while data := stream.read(_PIECE):
            into(data)


class Output:
    """Text and JSON are collected, unless `live`."""

    def __init__(self, on_broken_pipe: Callable[[], None], folder: str | None, *, live: bool, to_file: bool) -> None:
        self.live = live and not to_file
        self.to_file = to_file
        self.on_broken_pipe = on_broken_pipe
        self.write_error: OSError | None = None
        self.has_answered = False  # a stream's latest prompt has its result, and that is no error
        self.collected = Spool(folder)
        self.withheld = Spool(folder)

    def receive(self, data: bytes) -> None:
        if self.to_file or not self.live:
            self.collected.add(data)
        if self.live:
            self.pass_on(data)

    def pass_on(self, data: bytes) -> None:
        try:
            write_all(1, data)
        except OSError as error:
            # A reader that has left wants no more. Output that a full disk won't take is kept.
            self.write_error = None if isinstance(error, BrokenPipeError) else error
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            self.on_broken_pipe()
        if self.write_error:
            self.withheld.add(data)

    def end_attempt(self) -> None:
        """The client has exited."""

    def start_over(self) -> None:
        """For a retry."""
        self.collected.clear()
        self.withheld.clear()

    def finish(self, *, release: bool) -> None:
        """The verdict is known."""
        if not release and not self.live:
            self.withheld, self.collected = self.collected, self.withheld
        elif not self.live and not self.to_file:
            self.collected.pour(self.pass_on)

    @property
    def is_error_result(self) -> bool:
        """The client's own report of a failure, in JSON. It holds no answer, and callers need its session ID."""
        message = object_in(self.collected.last(_PIECE)) or {}
        return is_result(message) and message.get("is_error") is True


class StreamOutput(Output):
    """`stream-json` passes as it comes, except that a result line waits for the verdict so far."""

    def __init__(
        self,
        on_broken_pipe: Callable[[], None],
        folder: str | None,
        objection: Callable[[str | None], str | None],
        *,
        to_file: bool,
        may_retry: bool,
    ) -> None:
        super().__init__(on_broken_pipe, folder, live=True, to_file=to_file)
        self.live = True
        self.hides_hooks = False  # the stream's reports of hooks, when they can only be ours
        self._objection = objection  # given the ID of the response that the result delivers
        self._may_retry = may_retry
        self._partial = bytearray()
        self._last_response: str | None = None
        self._held = b""  # a rejection that a retry may yet make untrue

    def receive(self, data: bytes) -> None:
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for line in lines:
                self._line(bytes(line) + b"\n")

    def _line(self, line: bytes) -> None:
        message = object_in(line)
        if message is None and b'"result"' in line:  # cut short, and perhaps an answer
            self.withheld.add(line)
            return
        if message and self.hides_hooks and reports_start_hook(message):
            return
        self._last_response = answered_response(message or {}) or self._last_response
        if message and (self._last_response or message.get("subtype") == "init"):
            self.has_answered = False
        if message and is_result(message):
            self.has_answered = not message.get("is_error")
            objection = self._objection(self._last_response if self.has_answered else None)
            self._last_response = None
            if objection:
                self.withheld.add(line)
                line = dumps(rejected_result(message, signed(objection))).encode() + b"\n"
            if objection and self._may_retry:
                self._held = line
                return
        super().receive(line)

    def end_attempt(self) -> None:
        if self._partial:
            self._line(bytes(self._partial))
            self._partial.clear()

    def start_over(self) -> None:
        super().start_over()
        self._held = b""

    def finish(self, *, release: bool) -> None:
        self.pass_on(self._held)
