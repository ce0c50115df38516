"""Reading a transcript file as it grows."""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from guard.base.errors import EvidenceError
from guard.base.files import reading
from guard.client.lines import Line, decode_line
from guard.client.transcript import Reader

_ANCHOR = 512


class Mark(NamedTuple):
    """A place in the file, with the bytes before it, to notice a file that was rewritten."""

    offset: int = 0
    anchor: bytes = b""


class Tail:
    def __init__(self, skip_before: str | None) -> None:
        """Lines older than `skip_before`, at the head of a copied file, belong to earlier runs."""
        self.reader = Reader()
        self._skip_before = skip_before
        self._read = self._last_response = Mark()

    def start_at(self, path: str, offset: int) -> None:
        with reading(path) as file:
            self._read = self._last_response = _mark(file, offset)

    @property
    def size_read(self) -> int:
        return self._read.offset

    def was_rewritten(self, path: str) -> bool:
        with reading(path) as file:
            return _mark(file, self._read.offset) != self._read

    def take_back(self, path: str, since: str, *, may_retract: bool) -> None:
        """The client may retract its latest response, after a refusal or a broken stream. It changes nothing older."""
        with reading(path) as file:
            is_retraction = may_retract and _mark(file, self._last_response.offset) == self._last_response
        if is_retraction:
            self._read = self._last_response
        else:
            self._read, self._last_response, self._skip_before = Mark(), Mark(), since
            raise EvidenceError("the transcript was cut short or replaced")

    def new_lines(self, path: str, longest: int, *, final: bool) -> Iterator[Line | None]:
        """None stands for damage, or part of a longer line. `final` means that nothing more will be written."""
        with reading(path) as file:
            offset, response_offset = file.seek(self._read.offset), self._last_response.offset
            try:
                while data := file.readline(longest):
                    line = decode_line(data)
                    if line is None and not data.endswith(b"\n") and len(data) < longest and not final:
                        break  # still being written
                    start, offset, response = offset, offset + len(data), self.reader.current
                    if self._is_history(line):
                        response_offset = offset
                    elif line or data.strip():
                        yield line
                        response_offset = response_offset if self.reader.current == response else start
            finally:
                self._read, self._last_response = _mark(file, offset), _mark(file, response_offset)

    def _is_history(self, line: Line | None) -> bool:
        since = self._skip_before
        if since and line and line.type in ("user", "assistant") and (line.timestamp or since) >= since:
            self._skip_before = None
        return self._skip_before is not None


def _mark(file: BinaryIO, offset: int) -> Mark:
    length = min(offset, _ANCHOR)
    return Mark(offset, os.pread(file.fileno(), length, offset - length))
