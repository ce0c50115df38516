"""How far the exporter has read a pipeline's journal, kept for its next start and shared with other exporters."""

import os

import msgspec
import structlog

from guard.base.codec import digest
from guard.base.errors import describe
from guard.base.files import read_bytes, replace_file
from guard.records.counted import Counted

log = structlog.get_logger()


class Bookmark:
    """The journal is the truth. Without its file a bookmark still works, in memory."""

    def __init__(self, cache_dir: str, journal_folder: str) -> None:
        self._path = f"{cache_dir}/{digest(journal_folder)[:32]}.json"
        self._counted = Counted()
        self._stored = b""
        self._is_saved = True

    def load(self) -> Counted:
        try:
            stored = read_bytes(self._path)
            if stored != self._stored and self._is_saved:
                self._counted, self._stored = msgspec.json.decode(stored, type=Counted), stored
        except (OSError, ValueError):
            pass
        return self._counted

    def save(self, counted: Counted) -> None:
        if counted == self._counted:
            return
        self._counted = counted
        try:
            self._stored = msgspec.json.encode(counted)
            os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            replace_file(self._path, self._stored, mode=0o600)
            self._is_saved = True
        except (OSError, UnicodeError) as error:
            if self._is_saved:
                log.warning("the next start must read the journal again; see --cache-dir", cause=describe(error))
            self._is_saved = False
