"""Recorded text that a shell brought into a file: by a move, a copy, a merge or a checkout."""

from __future__ import annotations

import os

from guard.base.codec import digest
from guard.base.files import replace_file
from guard.records import sidecar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from guard.evidence.artifacts import Snapshot
    from guard.evidence.ledger import Ledger
    from guard.records.story import FileSeal, Story

KEPT = "/sidecars"


def keep_tainted_sidecars(ledger: Ledger, paths: Iterable[str]) -> None:
    """The run may remove a sidecar and keep its file's text, as `git clean` does."""
    for path in paths:
        content = _content(path)
        if b'"tainted":true' in content.replace(b" ", b"") and not os.path.exists(_kept(ledger, path) + sidecar.SUFFIX):
            os.makedirs(ledger.folder + KEPT, exist_ok=True)
            replace_file(_kept(ledger, path) + sidecar.SUFFIX, content)


class Lineage:
    def __init__(self, ledger: Ledger, at_start: Snapshot) -> None:
        self._ledger = ledger
        self._holders: dict[str | None, list[str]] = {}
        for path, (_, sha256) in at_start.items():
            if any(os.path.exists(each + sidecar.SUFFIX) for each in (path, _kept(ledger, path))):
                self._holders.setdefault(sha256, []).append(path)
        self._elsewhere: dict[str, list[FileSeal]] = {}

    def sources(self, path: str, texts: set[str], *, is_edit: bool) -> list[object]:
        """The seals of the earlier runs behind these texts, here or in another artifact."""
        seals = [seal for text in sorted(texts) for seal in self._behind(path, text) + self._behind_others(text)]
        if is_edit and not seals and os.path.exists(_kept(self._ledger, path) + sidecar.SUFFIX):
            seals = [seal for seal in _story(_kept(self._ledger, path)).seals if seal.tainted]
        if not seals:
            return []
        from guard.records.story import as_sources

        return as_sources(seals)

    def _behind_others(self, text: str) -> list[FileSeal]:
        if text not in self._elsewhere:  # many files may hold one text
            self._elsewhere[text] = [seal for path in self._holders.get(text, ()) for seal in self._behind(path, text)]
        return self._elsewhere[text]

    def _behind(self, path: str, text: str) -> list[FileSeal]:
        places = [place for place in (path, _kept(self._ledger, path)) if text.encode() in _content(place)]
        seals = [seal for place in places for seal in _story(place).texts.get(text, ())]
        return [seal for seal in seals if seal.run_id != self._ledger.run_id]


def _kept(ledger: Ledger, path: str) -> str:
    return f"{ledger.folder}{KEPT}/{digest(path)}"


def _content(path: str) -> bytes:
    try:
        return sidecar.content_of(path)
    except OSError:
        return b""  # a sidecar that can't be read vouches for nothing, and accuses nobody


def _story(path: str) -> Story:
    from guard.records.story import Story  # msgspec is slow to import, and few seals get here

    return Story.of(path)
