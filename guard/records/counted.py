"""A tally together with how much of each journal file it covers. The counts of pruned files are kept as one."""

import os
import zlib
from typing import BinaryIO

import msgspec

from guard.base.files import read_bytes
from guard.records.tally import Tally

PRUNED = "pruned.json"
LIVE = ".jsonl"
RETIRED = ".retired"  # on its way out; one that stays was left by a process that died

_LONGEST_LINE = 1 << 23  # bounds the memory that a file full of garbage can take
_CHECKED_BYTES = 1024


class Cursor(msgspec.Struct, frozen=True, array_like=True, gc=False):
    offset: int = 0
    checksum: int = 0  # of the bytes just before `offset`
    size: int = -1
    modified_ns: int = -1


class Rewritten(Exception):
    """A file no longer holds what was counted from it."""


class Counted(msgspec.Struct):
    tally: Tally = msgspec.field(default_factory=Tally)
    cursors: dict[str, Cursor] = {}
    pruned_bytes: int = 0

    def count(self, name: str, file: BinaryIO, *, finished: bool = False) -> int:
        """Add what is new in a file, and return its length. A last line with no end waits, unless `finished`."""
        cursor = self.cursors.get(name, Cursor())
        status = os.fstat(file.fileno())
        if status.st_size < cursor.offset or _checksum(file, cursor.offset) != cursor.checksum:
            raise Rewritten(name)
        offset = file.seek(cursor.offset)
        while line := file.readline(_LONGEST_LINE):
            if not (line.endswith(b"\n") or finished or len(line) == _LONGEST_LINE):
                break
            self.tally.add_line(line)
            offset += len(line)
        self.cursors[name] = Cursor(offset, _checksum(file, offset), status.st_size, status.st_mtime_ns)
        return offset - cursor.offset


def load_pruned(folder: str) -> Counted:
    """Raises OSError or ValueError if the counts of pruned files are there but can't be read."""
    try:
        return msgspec.json.decode(read_bytes(f"{folder}/{PRUNED}"), type=Counted)
    except FileNotFoundError:
        return Counted()


def _checksum(file: BinaryIO, offset: int) -> int:
    length = min(offset, _CHECKED_BYTES)
    return zlib.crc32(os.pread(file.fileno(), length, offset - length))
