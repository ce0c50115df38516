"""The client's standard output. `| publish` ignores exit codes, so an answer goes out only once it is approved."""

import os
from collections.abc import Callable
from tempfile import SpooledTemporaryFile
from typing import IO

from guard.base.codec import dumps, object_in
from guard.base.files import write_all
from guard.client.payloads import signed
from guard.client.stream import answered_response, is_init, is_result, rejected_result, reports_start_hook, session_of

_PIECE = 1 << 20


def last_bytes(file: IO[bytes], size: int) -> bytes:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read()


def _spool() -> IO[bytes]:
    """Output that waits, in memory while it is small."""
    return SpooledTemporaryFile(_PIECE)


class Output:
    """Text and JSON are collected, unless `live`."""

    def __init__(self, *, live: bool, to_file: bool = False) -> None:
        self._live = live
        self._to_file = to_file
        self.write_error: OSError | None = None
        self.has_answered = False  # a stream's latest prompt has its result, and that is no error
        self.collected, self.withheld = _spool(), _spool()

    def receive(self, data: bytes) -> None:
        if self._to_file or not self._live:
            self.collected.write(data)
        if self._live:
            self._pass_on(data)

    def end_attempt(self) -> None:
        """The client has exited."""

    def start_over(self) -> None:
        """For a retry."""
        self.collected, self.withheld = _spool(), _spool()

    def finish(self, *, release: bool) -> None:
        """The verdict is known."""
        if not release and not self._live:
            self.withheld = self.collected
        elif not self._live and not self._to_file:
            self.pour(self.collected)

    def pour(self, file: IO[bytes]) -> None:
        file.seek(0)
        while data := file.read(_PIECE):
            self._pass_on(data)

    @property
    def is_error_result(self) -> bool:
        """The client's own report of a failure, in JSON. It holds no answer, and callers need its session ID."""
        message = object_in(last_bytes(self.collected, _PIECE)) or {}
        return is_result(message) and message.get("is_error") is True

    def _pass_on(self, data: bytes) -> None:
        try:
            if not self.write_error:
                write_all(1, data)
        except OSError as error:
            self.write_error = error
        if self.is_unwritable:
            self.withheld.write(data)

    @property
    def is_unwritable(self) -> bool:
        """Output that a full disk won't take is kept. A reader that has left wants no more."""
        return self.write_error is not None and not isinstance(self.write_error, BrokenPipeError)


class StreamOutput(Output):
    """`stream-json` passes as it comes, except that a result line waits for the verdict so far."""

    def __init__(
        self,
        objection: Callable[[str | None], str | None],
        user_has_hooks: Callable[[], bool],
        *,
        to_file: bool = False,
        may_retry: bool = False,
    ) -> None:
        super().__init__(live=True, to_file=to_file)
        self._objection = objection  # given the ID of the response that the result delivers
        self._user_has_hooks = user_has_hooks  # if not, the stream's reports of hooks can only be of ours
        self._may_retry = may_retry
        self._partial = bytearray()
        self._last_responses: dict[str | None, str] = {}  # by session, since a wrapper may start several clients
        self._held = b""  # a rejection that a retry may yet make untrue

    def receive(self, data: bytes) -> None:
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for line in lines:
                self._line(bytes(line) + b"\n")

    def _line(self, line: bytes) -> None:
        message = object_in(line) or {}
        if not message and b'"result"' in line:  # cut short, and perhaps an answer
            self.withheld.write(line)
            return
        if reports_start_hook(message) and not self._user_has_hooks():
            return
        if response := answered_response(message):
            self._last_responses[session_of(message)] = response
        if response or is_init(message):
            self.has_answered = False
        if is_result(message):
            self.has_answered = not message.get("is_error")
            response = self._last_responses.pop(session_of(message), None)
            if objection := self._objection(response if self.has_answered else None):
                self.withheld.write(line)
                line = dumps(rejected_result(message, signed(objection))).encode() + b"\n"
                if self._may_retry:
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
        self._pass_on(self._held)
