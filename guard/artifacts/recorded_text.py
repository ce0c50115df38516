"""Finding the record of a text that a command copied."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from guard.base.codec import digest_bytes
from guard.base.files import located, sha256_of
from guard.judge.verdict import BELOW_FLOOR
from guard.records import sidecar
from guard.records.history import SidecarHistory, Version, judge_kept_text
from guard.records.types import FileSeal

_EMPTY = digest_bytes(b"")
_PATH_LIKE = re.compile(r"""'([^'\n]{1,300})'|"([^"\n]{1,300})"|([^\s'";&|<>()]{1,300})""")
_WORDS_LOOKED_AT = 200
_NOT_SEARCHED = ("node_modules", "__pycache__")
_SEALED_TEXT = re.compile(rb'"sha256_after": ?"([0-9a-f]{64})"')


class RecordedTexts:
    """In the sidecars under a folder, and in those of files that a command names."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._searched = False
        self._named: set[str] = set()
        self._contents: dict[str, bytes] = {}  # by artifact
        self._holders: dict[str, set[str]] = {}  # artifacts, by the SHA-256 of a text that they have held

    def remember(self, artifacts: Iterable[str]) -> None:
        """Now, since the run may remove a sidecar and keep its file's text, as `git clean` does."""
        for artifact in artifacts:
            if artifact not in self._contents and os.access(artifact + sidecar.SUFFIX, os.F_OK):
                with suppress(OSError):  # a sidecar that can't be read vouches for nothing, and accuses nobody
                    self._contents[artifact] = content = sidecar.content_of(artifact)
                    for sha256 in _SEALED_TEXT.findall(content):
                        self._holders.setdefault(sha256.decode(), set()).add(artifact)

    def remember_named_in(self, command: str, folder: str) -> None:
        words = ("".join(groups) for groups in _PATH_LIKE.findall(command[:10_000])[:_WORDS_LOOKED_AT])
        paths = {located(os.path.join(folder, os.path.expanduser(word))) for word in words if "\0" not in word}
        self.remember(paths)
        self._named |= paths & self._contents.keys()

    def seals_of_named_files(self, but: str) -> list[FileSeal]:
        histories = map(self.remembered, sorted(self._named - {but}))
        return [seal for history in histories for version in history.latest.values() for seal in version.seals]

    def remembered(self, artifact: str) -> SidecarHistory:
        return SidecarHistory.read(self._contents.get(artifact, b""))

    def is_weak_copy(self, path: str) -> bool:
        """Whether the file holds a text that a remembered sidecar gives to a model below the floor."""
        sha256 = sha256_of(path) if self._holders and os.path.isfile(path) else None
        return any(judge_kept_text(each.seals).verdict == BELOW_FLOOR for each in self._versions(sha256).values())

    def seals_behind(self, sha256: str, artifact: str) -> list[FileSeal]:
        """Of the runs that made this text, in `artifact` or in another file."""
        if sha256 == _EMPTY:
            return []
        if not self._searched:
            self._searched = True
            self.remember(self._artifacts_with_sidecars())
        copied = (version for other, version in self._versions(sha256).items() if other != artifact)
        seals = [seal for version in copied for seal in version.as_copied()]
        histories = [self.remembered(artifact)]
        with suppress(OSError):
            histories.append(SidecarHistory.of(artifact))  # git may have added to it since
        return seals + [seal for each in histories if (version := each.versions.get(sha256)) for seal in version.seals]

    def _versions(self, sha256: str | None) -> dict[str, Version]:
        """By the artifact that has held this text."""
        holders = sorted(self._holders.get(sha256, ())) if sha256 and sha256 != _EMPTY else ()
        return {each: version for each in holders if (version := self.remembered(each).versions.get(sha256))}

    def _artifacts_with_sidecars(self) -> Iterable[str]:
        for folder, subfolders, names in os.walk(self._folder):
            subfolders[:] = [name for name in subfolders if not name.startswith(".") and name not in _NOT_SEARCHED]
            yield from (f"{folder}/{name[: -len(sidecar.SUFFIX)]}" for name in names if sidecar.is_sidecar(name))
