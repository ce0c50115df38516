"""Looking back in a transcript. These read more than what is new, so they stay off the gate's usual path."""

from __future__ import annotations

import os

from guard.base.codec import object_in
from guard.base.errors import EvidenceError
from guard.base.files import lines_backwards, reading
from guard.client.folders import projects_folder
from guard.client.transcript import Listener, Reader, is_prompt, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from guard.client.transcript import Entry

_LONGEST_PROJECT_NAME = 200  # the client cuts longer ones and adds a hash


def last_prompt(path: str, prompt_id: str | None) -> tuple[int, str]:
    """The offset and time at which the current prompt began."""
    found = None
    for offset, line in lines_backwards(path):
        entry = (object_in(line) or {}) if b'"user"' in line else {}
        if entry.get("type") != "user":
            continue
        if found and entry.get("promptId") != prompt_id:
            break
        if is_prompt(entry):
            found = offset, text_of(entry, "timestamp") or ""
            if not prompt_id or entry.get("promptId") != prompt_id:
                break
    return found or (0, "")


def branch(path: str, leaf: str | None = None) -> Iterator[Entry]:
    """The line `leaf`, by default the last one, and its ancestors: what a model that goes on from there is given."""
    wanted = leaf
    for _, line in lines_backwards(path):
        entry = (object_in(line) or {}) if wanted is None or wanted.encode(errors="replace") in line else {}
        if entry.get("uuid") == wanted if wanted else entry.get("type") in ("user", "assistant"):
            yield entry
            wanted = text_of(entry, "parentUuid")
            # A compaction starts a new chain, but its summary carries the work of the lines before it.
            # The parent that it names may never have been written.
            if wanted is None and not is_compaction(entry):
                return


def is_compaction(entry: Entry) -> bool:
    return entry.get("subtype") == "compact_boundary"


class EarlierCall(Listener):
    """The last occurrence of a call that has no result, anywhere in a transcript, with its response's models."""

    def __init__(self, path: str, call_id: str) -> None:
        self.call_id = call_id
        self.found: tuple[Entry, str, object] | None = None
        self.models: list[str] = []
        self._reader = Reader()
        wanted = call_id.encode(errors="replace")
        with reading(path) as file:
            for line in file:
                if line.endswith(b"\n") and (wanted in line or b'"fallback' in line):
                    try:
                        self._reader.read(object_in(line), self)
                    except EvidenceError:
                        self.found = None  # it may have been the result

    def call(self, entry: Entry, call_id: str, tool: str, arguments: object, model: str) -> None:
        if call_id == self.call_id:
            self.found, self.models = (entry, tool, arguments), self._reader.models

    def result(self, call_id: str, error: str | None) -> None:
        if call_id == self.call_id:
            self.found = None


def project_folder(folder: str) -> str:
    """Where sessions begun in `folder` are kept."""
    name = "".join(char if char.isascii() and char.isalnum() else "-" for char in os.path.realpath(folder))
    projects = projects_folder()
    if len(name) > _LONGEST_PROJECT_NAME and os.path.isdir(projects):
        name = next((other for other in os.listdir(projects) if other.startswith(name[:_LONGEST_PROJECT_NAME])), name)
    return f"{projects}/{name}"


def latest_session(folder: str) -> str | None:
    """The one that `--continue` would take up."""
    sessions = _sessions(folder)
    return max(sessions, key=lambda session: os.path.getmtime(sessions[session]), default=None)


def session_named(folder: str, name: str) -> str | None:
    """The one that `--resume NAME` would take up."""
    found = [session for session, path in _sessions(folder).items() if _title(path).lower() == name.strip().lower()]
    return found[0] if len(found) == 1 else None


def _sessions(folder: str) -> dict[str, str]:
    project = project_folder(folder)
    names = os.listdir(project) if os.path.isdir(project) else []
    return {name.removesuffix(".jsonl"): f"{project}/{name}" for name in names if name.endswith(".jsonl")}


def _title(path: str) -> str:
    lines = (line for _, line in lines_backwards(path) if b'"custom-title"' in line)
    entries = (entry for entry in map(object_in, lines) if entry and entry.get("type") == "custom-title")
    return text_of(next(entries, {}), "customTitle") or ""
