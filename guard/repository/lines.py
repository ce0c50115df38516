"""The lines that differ between two trees. A run and its review both get them here, so that they agree."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from guard.base.git import git, separated
from guard.records.sidecar import SUFFIX

RECORDS = ".model-floor/runs"
SIGNATURE = ".sigstore.json"
LARGEST_TEXT = 32 << 20
SUBMODULE = "160000"

_NOT_LINES = (f":(exclude,glob){RECORDS}/*.json", f":(exclude,icase)*{SUFFIX}", f":(exclude)*{SIGNATURE}")
_DIFF = ("diff-tree", "-r", "-z", "--raw", "--patch", "-U0", "--full-index")
_WHAT_DIFFERS = ("--find-renames", "--ignore-cr-at-eol", "--ignore-submodules=none")
_BLOBS = re.compile(rb"^index (\w+)\.\.(\w+)", re.MULTILINE)
_HUNK = re.compile(rb"@@ -(\d+)\S* \+(\d+)")


class Line(NamedTuple):
    path: str
    key: str  # "+" if added or "-" if removed, then its hash
    number: int = 0  # in the new text if added, else in the old; 0 for a whole file
    former_path: str = ""  # differs after a rename
    blobs: tuple[str, str] = ("", "")  # of the old text and the new; zeros for no file

    @property
    def is_added(self) -> bool:
        return self.key[0] == "+"

    @property
    def own_path(self) -> str:
        """Of the text that it stands in."""
        return self.path if self.is_added else self.former_path or self.path


def line_hash(text: bytes) -> str:
    return hashlib.sha256(b"".join(text.split())).hexdigest()[:32]


def whole_file_hash(blob: str) -> str:
    return hashlib.sha256(f"blob {blob}".encode()).hexdigest()[:32]  # with a space, which no line's hash covers


def changed_lines(folder: str, old: str, new: str, env: Mapping[str, str] = {}) -> list[Line]:
    """A file that differs but shows no lines, such as a binary one, is one line."""
    settings = (f"core.bigFileThreshold={LARGEST_TEXT}", "diff.renameLimit=1000")
    variables = {**env, "GIT_LITERAL_PATHSPECS": "0", "GIT_DIFF_OPTS": ""}
    output = git(folder, *_DIFF, *_WHAT_DIFFERS, old, new, "--", *_NOT_LINES, env=variables, settings=settings)
    listing, _, patch = output.partition(b"\0\0")
    sections = (each for each in patch.split(b"\ndiff --git ") if each)
    by_blobs = {(ids[1].decode(), ids[2].decode()): each for each in sections if (ids := _BLOBS.search(each))}
    fields = iter(separated(listing.rstrip(b"\0") + b"\0") if listing else ())
    lines = []
    for header in fields:
        old_mode, new_mode, old_blob, new_blob, status = header[1:].split()
        former = next(fields)
        path = next(fields) if status[0] == "R" else former
        sign, blob = ("-", old_blob) if status == "D" else ("+", new_blob)
        section = b"" if SUBMODULE in (old_mode, new_mode) else by_blobs.get((old_blob, new_blob), b"")
        found = list(_keys(section)) or [(sign + whole_file_hash(blob), 0)]
        lines += [Line(path, key, number, former, (old_blob, new_blob)) for key, number in found]
    return lines


def _keys(section: bytes) -> Iterator[tuple[str, int]]:
    numbers: dict[bytes, int] = {}
    for row in section.split(b"\n"):
        if (sign := row[:1]) in numbers:
            yield os.fsdecode(sign) + line_hash(row[1:]), numbers[sign]
            numbers[sign] += 1
        elif hunk := _HUNK.match(row):
            numbers = {b"-": int(hunk[1]), b"+": int(hunk[2])}
