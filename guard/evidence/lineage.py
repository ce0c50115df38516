"""Weak text that a shell brought into a file: by a move or a copy, or by a checkout that was then edited."""

from __future__ import annotations

import os

from guard.records import sidecar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.artifacts import Snapshot


class Lineage:
    def __init__(self, at_start: Snapshot) -> None:
        self._holders = {
            sha256: path for path, (_, sha256) in at_start.items() if os.path.exists(path + sidecar.SUFFIX)
        }

    def weak_source(self, path: str, texts: set[str]) -> object:
        """The seal of the run that left one of these texts weak, here or in another artifact. None if there is none."""
        for text in sorted(texts):
            for holder in filter(None, (self._holders.get(text), path)):
                if _tells_of_weak_text(holder) and (source := _weak_seal(holder, text)):
                    return source
        return None


def _tells_of_weak_text(path: str) -> bool:
    try:
        return any(record.get("tainted") or record.get("weak_source") for record in filter(None, sidecar.read(path)))
    except OSError:
        return False  # a sidecar that can't be read vouches for nothing, and accuses nobody


def _weak_seal(path: str, text: str) -> object:
    import msgspec  # slow to import, and few seals get here

    from guard.records.story import Story

    source = Story.of(path).weak_texts.get(text)
    return source and msgspec.to_builtins(source) | {"weak_source": None}
