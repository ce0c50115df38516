"""Looking back in a transcript. These read more than what is new, so they stay off the gate's usual path."""

import os
from collections.abc import Iterator
from contextlib import suppress

from guard.base.errors import EvidenceError
from guard.base.files import lines_backwards, reading
from guard.client.lines import Line, decode_line
from guard.client.transcript import Reader
from guard.judge.events import Call, CallEnded, Response

_LONGEST_PROJECT_NAME = 200  # the client cuts longer ones and adds a hash


def last_prompt(path: str, prompt_id: str | None) -> tuple[int, str]:
    """The offset and time at which the current prompt began."""
    found = None
    for offset, data in lines_backwards(path):
        line = decode_line(data) if b'"user"' in data else None
        if not line or line.type != "user":
            continue
        if found and line.prompt_id != prompt_id:
            break
        if line.is_prompt:
            found = offset, line.timestamp or ""
            if not prompt_id or line.prompt_id != prompt_id:
                break
    return found or (0, "")


def branch(path: str, leaf: str | None = None) -> Iterator[Line]:
    """The line `leaf`, by default the last one, and its ancestors: what a model that goes on from there is given."""
    wanted = leaf
    for _, data in lines_backwards(path):
        line = decode_line(data) if wanted is None or wanted.encode(errors="replace") in data else None
        if line and (line.uuid == wanted if wanted else line.type in ("user", "assistant")):
            yield line
            wanted = line.parent_uuid
            # A compaction starts a new chain, but its summary carries the work of the lines before it.
            # The parent that it names may never have been written.
            if wanted is None and not line.is_compaction:
                return


def responses_in(line: Line) -> list[Response]:
    """None from a broken line, as earlier turns don't count against a run."""
    with suppress(EvidenceError):
        return [event for event in Reader().events(line) if isinstance(event, Response)]
    return []


def unanswered_call(path: str, call_id: str) -> tuple[Call, list[Response]] | None:
    """The last occurrence of a call that has no result, anywhere in a transcript, with all who served its response."""
    found, reader, wanted = None, Reader(), call_id.encode(errors="replace")
    responses: list[Response] = []
    with reading(path) as file:
        for data in (data for data in file if data.endswith(b"\n") and (wanted in data or b'"fallback' in data)):
            try:
                events = list(reader.events(decode_line(data)))
            except EvidenceError:
                found, events = None, []  # it may have been the result
            for event in events:
                if isinstance(event, Response):
                    responses = responses if responses and responses[0].id == event.id else []
                    responses.append(event)
                elif isinstance(event, Call | CallEnded) and event.id == call_id:
                    found = (event, responses) if isinstance(event, Call) else None
    return found


def project_folder(projects: str, folder: str) -> str:
    """Where sessions begun in `folder` are kept."""
    name = "".join(char if char.isascii() and char.isalnum() else "-" for char in os.path.realpath(folder))
    if len(name) > _LONGEST_PROJECT_NAME and os.path.isdir(projects):
        name = next((other for other in os.listdir(projects) if other.startswith(name[:_LONGEST_PROJECT_NAME])), name)
    return f"{projects}/{name}"


def latest_session(project: str) -> str | None:
    """The one that `--continue` would take up."""
    sessions = _sessions(project)
    return max(sessions, key=lambda session: os.path.getmtime(sessions[session]), default=None)


def session_named(project: str, name: str) -> str | None:
    """The one that `--resume NAME` would take up."""
    found = [session for session, path in _sessions(project).items() if _title(path).lower() == name.strip().lower()]
    return found[0] if len(found) == 1 else None


def _sessions(project: str) -> dict[str, str]:
    names = os.listdir(project) if os.path.isdir(project) else []
    return {name.removesuffix(".jsonl"): f"{project}/{name}" for name in names if name.endswith(".jsonl")}


def _title(path: str) -> str:
    lines = (decode_line(data) for _, data in lines_backwards(path) if b'"custom-title"' in data)
    return next((line.custom_title or "" for line in lines if line and line.type == "custom-title"), "")
