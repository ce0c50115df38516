"""The client's standard output. `| publish` ignores exit codes, so an answer goes out only once it is approved."""

import os
from collections.abc import Callable

from guard.base.codec import dumps, object_in
from guard.base.files import write_all
from guard.client.stream import answered_response, is_result, rejected_result, reports_start_hook


class Relay:
    """Text and JSON are collected. They are passed on as they come only when `live`, which is in observe mode."""

    def __init__(self, *, live: bool, to_file: bool, on_broken_pipe: Callable[[], None]) -> None:
        self.live = live
        self.to_file = to_file
        self.on_broken_pipe = on_broken_pipe
        self.hides_hooks = False  # the stream's reports of hooks, when they can only be ours
        self.write_error: OSError | None = None
        self.collected = bytearray()
        self.withheld = bytearray()

    def receive(self, data: bytes) -> None:
        if self.to_file or not self.live:
            self.collected += data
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
            self.withheld += data

    def end_attempt(self) -> None:
        """The client has exited."""

    def start_over(self) -> None:
        """For a retry."""
        self.collected.clear()
        self.withheld.clear()

    def finish(self, *, approved: bool) -> None:
        """The run is sealed."""
        if not approved and not self.live:
            self.withheld += self.collected
        elif not self.live and not self.to_file:
            self.pass_on(bytes(self.collected))


class StreamRelay(Relay):
    """`stream-json` passes as it comes, except that a result line waits for the verdict so far."""

    def __init__(
        self,
        objection: Callable[[str | None], str | None],
        *,
        to_file: bool,
        may_retry: bool,
        on_broken_pipe: Callable[[], None],
    ) -> None:
        super().__init__(live=True, to_file=to_file, on_broken_pipe=on_broken_pipe)
        self.objection = objection  # given the ID of the response that the result delivers
        self.may_retry = may_retry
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
            self.withheld += line
            return
        if message and self.hides_hooks and reports_start_hook(message):
            return
        self._last_response = answered_response(message or {}) or self._last_response
        if message and is_result(message):
            objection = self.objection(None if message.get("is_error") else self._last_response)
            self._last_response = None
            if objection:
                self.withheld += line
                line = dumps(rejected_result(message, f"model-floor: {objection}")).encode() + b"\n"
            if objection and self.may_retry:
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

    def finish(self, *, approved: bool) -> None:
        self.pass_on(self._held)
