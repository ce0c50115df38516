"""The lines that differ between two trees. A run and its review both get them here, so that they agree."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from guard.artifacts.git_history import steps_in
from guard.base.git import git
from guard.records.sidecar import SUFFIX

RECORDS = ".model-floor/runs"
SIGNATURE = ".sigstore.json"
LARGEST_TEXT = 32 << 20
SUBMODULE = "160000"

_NOT_LINES = (f":(exclude,glob){RECORDS}/*.json", f":(exclude,icase)*{SUFFIX}", f":(exclude)*{SIGNATURE}")
_DIFF = ("diff-tree", "-r", "-z", "--raw", "--patch", "-U0", "--full-index")
_WHAT_DIFFERS = ("--ignore-cr-at-eol", "--ignore-submodules=none")
_BLOBS = re.compile(rb"^index (\w+)\.\.(\w+)", re.MULTILINE)
_HUNK = re.compile(rb"@@ -(\d+)\S* \+(\d+)")


class Line(NamedTuple):
    path: str
    key: str  # "+" if added or "-" if removed, then its hash
    number: int = 0  # in the new text if added, else in the old; 0 for a whole file
    former_path: str = ""  # differs after a rename
    blobs: tuple[str, str] = ("", "")  # of the old text and the new; zeros for no file
    size: int = 1  # less the white space around it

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


def changed_lines(folder: str, old: str, new: str, env: Mapping[str, str] = {}, *, renames: bool = True) -> list[Line]:
    """A file that differs but shows no lines, such as a binary one, is one line."""
    settings = (f"core.bigFileThreshold={LARGEST_TEXT}", "diff.renameLimit=1000")
    variables = {**env, "GIT_LITERAL_PATHSPECS": "0", "GIT_DIFF_OPTS": ""}
    options = (*_DIFF, *_WHAT_DIFFERS, "--find-renames" if renames else "--no-renames")
    output = git(folder, *options, old, new, "--", *_NOT_LINES, env=variables, settings=settings)
    listing, _, patch = output.partition(b"\0\0")
    sections = (each for each in patch.split(b"\ndiff --git ") if each)
    by_blobs = {(ids[1].decode(), ids[2].decode()): each for each in sections if (ids := _BLOBS.search(each))}
    lines = []
    for step in steps_in(listing.rstrip(b"\0") + b"\0") if listing else ():
        blobs = step.old_blob, step.new_blob
        whole = "-" + whole_file_hash(step.old_blob) if step.status == "D" else "+" + whole_file_hash(step.new_blob)
        section = b"" if SUBMODULE in (step.old_mode, step.new_mode) else by_blobs.get(blobs, b"")
        found = list(_rows(section)) or [(whole, 0, 1)]
        lines += [Line(step.path, key, number, step.former_path, blobs, size) for key, number, size in found]
    return lines


def _rows(section: bytes) -> Iterator[tuple[str, int, int]]:
    """The key, number and size of each changed line."""
    numbers: dict[bytes, int] = {}
    for row in section.split(b"\n"):
        if (sign := row[:1]) in numbers:
            yield os.fsdecode(sign) + line_hash(row[1:]), numbers[sign], len(row[1:].strip())
            numbers[sign] += 1
        elif hunk := _HUNK.match(row):
            numbers = {b"-": int(hunk[1]), b"+": int(hunk[2])}
