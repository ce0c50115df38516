"""What a checkout holds that its HEAD does not. git works in a scratch folder, and the repository gains nothing."""

import os
import tempfile
from contextlib import suppress
from typing import NamedTuple

from guard.base.git import git, git_line, joined, separated
from guard.repository.lines import LARGEST_TEXT, SUBMODULE, Line, changed_lines

_STATUS = ("status", "--porcelain=2", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty")
_SCRATCH = ("core.safecrlf=false", "core.splitIndex=false", "core.fsmonitor=false", "core.looseCompression=0")
_ABSENT = "000000"


class Versions(NamedTuple):
    """Each is a mode and an object ID, or None for no file."""

    committed: str | None
    present: str | None


def version(mode: str, blob: str) -> str | None:
    return None if mode == _ABSENT else f"{mode} {blob}"


class WorkingTree:
    def __init__(self, top: str, unwatched: str) -> None:
        self.top, self._unwatched = top, unwatched
        self._scratch = tempfile.TemporaryDirectory(prefix="model-floor-git-", ignore_cleanup_errors=True)
        self.repository = os.path.join(top, git_line(top, "rev-parse", "--git-common-dir"))
        os.makedirs(f"{self._scratch.name}/objects/info")
        with open(f"{self._scratch.name}/objects/info/alternates", "wb") as file:
            file.write(os.fsencode(f"{self.repository}/objects\n"))
        self._objects = {"GIT_OBJECT_DIRECTORY": f"{self._scratch.name}/objects"}

    def uncommitted(self) -> dict[str, Versions]:
        committed: dict[str, str | None] = {}
        present = set()
        for entry in separated(git(self.top, *_STATUS)):
            if entry[0] == "?":
                committed.setdefault(entry[2:], None)
                present.add(entry[2:])
            elif entry[0] in "1u":
                *fields, path = entry.split(" ", 8 if entry[0] == "1" else 10)
                mode, blob, mode_now = (fields[at] for at in ((3, 6, 5) if entry[0] == "1" else (4, 8, 6)))
                committed[path] = version(mode, blob)
                present |= set() if mode_now == _ABSENT else {path}
        stored = self._store(present)
        return {
            path: Versions(old, stored.get(path))
            for path, old in committed.items()
            if path in stored or path not in present
        }

    def lines(self, files: dict[str, Versions], *, renames: bool = True) -> list[Line]:
        if not files:
            return []
        old, new = (self._tree({path: pair[side] for path, pair in files.items()}) for side in (0, 1))
        return changed_lines(self.top, old, new, self._objects, renames=renames)

    def _store(self, paths: set[str]) -> dict[str, str]:
        """Through the repository's filters, as a commit would. The index that is kept spares git unchanged files."""
        sizes = {}
        for path in paths:
            full = f"{self.top}/{path}"
            is_ours = not path.endswith("/") and not full.startswith(self._unwatched)  # with a slash, another checkout
            with suppress(OSError):
                if is_ours and (os.path.islink(full) or os.access(full, os.R_OK)):
                    sizes[path] = os.lstat(full).st_size
        large = {path for path, size in sizes.items() if size > LARGEST_TEXT}
        for chosen, options in ((sizes.keys() - large, ()), (large, ("--info-only",))):
            if chosen:
                update = ("update-index", "--add", "--remove", "--replace", *options, "-z", "--stdin")
                self._git("files", *update, feed=joined(sorted(chosen)))
        stored = {}
        for entry in separated(self._git("files", "ls-files", "--stage", "-z")) if sizes else ():
            facts, _, path = entry.partition("\t")
            mode, blob, _ = facts.split()
            if path in sizes:  # a large file was not copied, so it poses as a submodule, which git does not open
                stored[path] = f"{SUBMODULE if path in large else mode} {blob}"
        return stored

    def _tree(self, entries: dict[str, str | None]) -> str:
        listing = joined(f"{entry}\t{path}" for path, entry in sorted(entries.items()) if entry)
        with suppress(FileNotFoundError):
            os.unlink(f"{self._scratch.name}/tree")
        self._git("tree", "update-index", "-z", "--index-info", feed=listing)
        return self._git("tree", "write-tree", "--missing-ok").decode().strip()

    def _git(self, index: str, *arguments: str, feed: bytes = b"") -> bytes:
        env = self._objects | {"GIT_INDEX_FILE": f"{self._scratch.name}/{index}"}
        return git(self.top, *arguments, feed=feed, env=env, settings=(*_SCRATCH, "core.sparseCheckout=false"))
