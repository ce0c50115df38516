"""Reading a whole transcript quickly, for a reader that needs no long text in full."""

import mmap
import os
import time
from collections.abc import Iterator, Sequence
from itertools import chain

import stringzilla  # type: ignore[import-not-found]

from guard.client.lines import LONGEST_LINE, Line, decode_sound_lines, records_on
from guard.client.transcript import WRITE_LAG

_PIECE = 1 << 20
_LONG_TEXT = 4096  # bytes; a shorter one is checked in less time than it takes to cut
_MARGIN = 512
_CONTROL_CODES = bytes(range(32))


def new_buffer() -> memoryview:
    """One serves many files, as new memory costs as much as decoding. Only the part that is used takes memory."""
    return memoryview(mmap.mmap(-1, LONGEST_LINE, mmap.MAP_PRIVATE))


def read_lines(descriptor: int, buffer: memoryview) -> Iterator[Line | None]:
    """Each record, or None for damage. Its undecoded parts are good only until the next is taken."""
    return chain.from_iterable(_pieces(descriptor, buffer))


def _pieces(descriptor: int, buffer: memoryview) -> Iterator[Sequence[Line | None]]:
    offset = 0
    while size := _fill(descriptor, buffer, offset):
        if buffer[size - 1] != ord("\n") and abs(time.time() - os.fstat(descriptor).st_mtime) < WRITE_LAG:
            time.sleep(WRITE_LAG)  # a live session's last line may be half written
            size = _fill(descriptor, buffer, offset)
        yield _records(buffer[:size])
        offset += size


def _fill(descriptor: int, buffer: memoryview, offset: int) -> int:
    """Returns the size of the whole lines that it read, or of all if the file or the buffer ended first."""
    size = 0
    while more := os.preadv(descriptor, [buffer[size : size + _PIECE]], offset + size):
        if end := int(stringzilla.rfind(buffer, b"\n", size, size + more)) + 1:
            return end
        size += more
    return size


def _records(piece: memoryview) -> Sequence[Line | None]:
    try:
        return decode_sound_lines(_without_long_texts(piece))
    except (ValueError, RecursionError):
        return [record for data in bytes(piece).split(b"\n") for record in records_on(data)]


def _without_long_texts(piece: memoryview) -> bytes | memoryview:
    """Cuts out the middle of each, as checking it is most of the decoder's work.

    Every key ends in `":`, so a stretch without that holds no record. One with a control code stays, as that may stand
    where a record was. So only damage that hides nothing goes unseen, such as a stray quote.
    """
    text, kept, start, probe = stringzilla.Str(piece), [], 0, 0
    while (key := text.find(b'":', probe)) >= 0:
        if key - probe > _LONG_TEXT:
            # Neither a space nor base64's plus sign is ever part of an escape or of a longer character.
            first = text.find_first_of(b" +", probe + _MARGIN, key)
            last = text.find_last_of(b" +", probe, key - _MARGIN)
            if 0 <= first < last and text.find_first_of(_CONTROL_CODES, first, last) < 0:
                kept.append(piece[start:first])
                start = last
        probe = key + _LONG_TEXT
    return b"".join([*kept, piece[start:]]) if kept else piece
