"""Reading a whole transcript quickly, for a reader that needs no long text in full."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain

import stringzilla  # type: ignore[import-not-found]

from guard.client.lines import LONGEST_LINE, Line, decode_sound_lines, records_on

_LONG_TEXT = 8192  # bytes; a shorter one is checked in less time than it takes to cut
_MARGIN = 512


def read_lines(descriptor: int, buffer: bytearray) -> Iterator[Line | None]:
    """Each record, or None for damage. Its undecoded parts are good only until the next is taken.

    One buffer serves many files, as new memory costs as much as decoding.
    """
    return chain.from_iterable(_pieces(descriptor, buffer))


def _pieces(descriptor: int, buffer: bytearray) -> Iterator[Sequence[Line | None]]:
    """Each is of whole lines, except at the end of the file and past the longest line."""
    offset = 0
    while (size := os.preadv(descriptor, [buffer], offset)) == len(buffer):
        if end := buffer.rfind(b"\n") + 1 or (size if size >= LONGEST_LINE else 0):
            yield _records(buffer, end)
            offset += end
        else:
            buffer = bytearray(size * 2)
    yield _records(buffer, size)


def _records(piece: bytearray, size: int) -> Sequence[Line | None]:
    try:
        return decode_sound_lines(_without_long_texts(piece, size))
    except (ValueError, RecursionError):
        return [record for data in bytes(piece[:size]).split(b"\n") for record in records_on(data)]


def _without_long_texts(piece: bytearray, size: int) -> bytes | memoryview:
    """Cuts out the middle of each, as checking it is most of the decoder's work.

    Every key ends in `":`, so a stretch without that holds no record, unless a crash left zeros in place of one.
    A cut that breaks the JSON makes the decoder fail, and then the piece is read whole.
    """
    view = memoryview(piece)[:size]
    text, kept, start, probe = stringzilla.Str(view), [], 0, 0
    while (key := text.find(b'":', probe)) >= 0:
        if key - probe > _LONG_TEXT // 2:
            # Neither a space nor base64's plus sign is ever part of an escape or of a longer character.
            first = text.find_first_of(b" +", probe + _MARGIN, key)
            last = text.find_last_of(b" +", probe, key - _MARGIN)
            if 0 <= first < last and piece.find(0, first, last) == piece.find(b"\n", first, last) == -1:
                kept.append(view[start:first])
                start = last
        probe = key + _LONG_TEXT // 2
    return b"".join([*kept, view[start:]]) if kept else view
