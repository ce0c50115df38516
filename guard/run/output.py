"""The client's standard output. `| publish` ignores exit codes, so an answer goes out only once it is approved."""

import io
import os
from collections.abc import Callable
from tempfile import SpooledTemporaryFile
from typing import IO

from guard.base.codec import dumps, object_in
from guard.base.files import write_all
from guard.base.outline import outline, pieces_of
from guard.client.payloads import signed
from guard.client.stream import answered_response, is_init, is_result, rejected_result, reports_start_hook, session_of

_IN_MEMORY = 1 << 20


def last_bytes(file: IO[bytes], size: int) -> bytes:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read()


def _spool() -> IO[bytes]:
    """Output that waits, in memory while it is small."""
    return SpooledTemporaryFile(_IN_MEMORY)


class Output:
    """Text and JSON are collected, unless `live`."""

    def __init__(self, *, live: bool, to_file: bool = False) -> None:
        self._live = live
        self._to_file = to_file
        self.is_broken = False  # standard output takes no more
        self.write_error: OSError | None = None  # why, unless its reader has left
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
        for data in pieces_of(file):
            self._pass_on(data)

    @property
    def is_error_result(self) -> bool:
        """The client's own report of a failure, in JSON. It holds no answer, and callers need its session ID."""
        message = object_in(last_bytes(self.collected, _IN_MEMORY)) or {}
        return is_result(message) and message.get("is_error") is True

    def _pass_on(self, data: bytes) -> None:
        try:
            if not self.is_broken:
                write_all(1, data)
        except OSError as error:
            # A reader that has left wants no more. Output that a full disk won't take is kept.
            self.is_broken, self.write_error = True, None if isinstance(error, BrokenPipeError) else error
        if self.write_error:
            self.withheld.write(data)


class StreamOutput(Output):
    """`stream-json` passes as it comes, except that a result line waits for the verdict so far."""

    def __init__(
        self,
        objection: Callable[[str | None, str | None], str | None],
        user_has_hooks: Callable[[], bool],
        *,
        to_file: bool = False,
        may_retry: bool = False,
    ) -> None:
        super().__init__(live=True, to_file=to_file)
        self._objection = objection  # given a result's session, and the ID of the response that it delivers
        self._user_has_hooks = user_has_hooks  # if not, the stream's reports of hooks can only be of ours
        self._may_retry = may_retry
        self._line = _spool()
        self._last_responses: dict[str | None, str] = {}  # by session, since a wrapper may start several clients
        self._held = b""  # a rejection that a retry may yet make untrue

    def receive(self, data: bytes) -> None:
        for part in io.BytesIO(data):
            self._line.write(part)
            if part.endswith(b"\n"):
                self._end_line()

    def end_attempt(self) -> None:
        self._end_line()

    def _end_line(self) -> None:
        line, self._line = self._line, _spool()
        text = b"".join(outline(pieces_of(line)) if line.tell() > _IN_MEMORY else pieces_of(line))
        replacement = self._replacement(text)
        for data in pieces_of(line):
            if replacement is None:
                super().receive(data)
            elif b'"result"' in text:
                self.withheld.write(data)
        if replacement and self._may_retry:
            self._held = replacement
        elif replacement:
            super().receive(replacement)

    def _replacement(self, line: bytes) -> bytes | None:
        """What goes out in the line's place. None lets the line pass."""
        if (message := object_in(line)) is None:
            return b"" if b'"result"' in line else None  # cut short, and perhaps an answer
        if reports_start_hook(message) and not self._user_has_hooks():
            return b""
        if response := answered_response(message):
            self._last_responses[session_of(message)] = response
        if response or is_init(message):
            self.has_answered = False
        if not is_result(message):
            return None
        self.has_answered = not message.get("is_error")
        response = self._last_responses.pop(session_of(message), None)
        objection = self._objection(session_of(message), response if self.has_answered else None)
        return dumps(rejected_result(message, signed(objection))).encode() + b"\n" if objection else None

    def start_over(self) -> None:
        super().start_over()
        self._held = b""

    def finish(self, *, release: bool) -> None:
        self._pass_on(self._held)
