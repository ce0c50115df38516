"""A run's log, summed up: who responded, and what went through."""

from __future__ import annotations

from guard.base.codec import object_in
from guard.base.files import reading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from guard.evidence.shapes import Origin
    from guard.records.journal import Record


class Response:
    def __init__(self, entry: dict[str, Any]) -> None:
        self.model: str = entry["model"]
        self.agent: str | None = entry["agent"]
        self.agent_id: str | None = entry["agent_id"]
        self.origin: Origin | None = entry["origin"]
        self.timestamp: str = entry["timestamp"]
        self.discarded = False


class Call:
    """One that went through, and may have changed something."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self.occurrence = entry["id"], entry.get("line")
        self.label: str = entry["label"]
        self.path: str | None = entry["path"]  # None if it could have changed any file
        self.weak: bool = entry["weak"]
        self.agent_id: str | None = entry["agent_id"]
        self.origin: Origin | None = entry["origin"]


def descends(item: Response | Call, number: int) -> bool:
    """Whether a rewind to before this response of the main conversation drops the item."""
    return item.origin is not None and item.origin["number"] >= number


class Activity:
    def __init__(self, folder: str) -> None:
        self.calls: list[Call] = []
        self.unjudged: dict[str, Call] = {}  # by ID: let through in observe mode, and not yet in the transcript
        self.records: list[Record] = []
        self.written: dict[str, str | None] = {}  # each file's SHA-256 right after the latest file tool
        self.rewritten: set[str] = set()
        self.edited_texts: dict[str, set[str]] = {}  # by path: what Edits found there that no file tool had left
        self.prompts_after: list[int] = []  # for each prompt, the number of the response before it
        # Keyed, as a forked subagent repeats its parent's response.
        responses: dict[tuple[str, str, bool], Response] = {}
        denied = set()
        with reading(folder + "/log") as log:
            for entry in filter(None, map(object_in, log)):
                match entry["kind"]:
                    case "response":
                        responses.setdefault((entry["id"], entry["model"], False), Response(entry))
                    case "call":
                        self.calls.append(Call(entry))
                        self.unjudged.pop(entry["id"], None)
                    case "denied":
                        denied.add((entry["id"], entry["line"]))
                    case "unjudged":
                        self.unjudged[entry["id"]] = Call(entry)
                    case "record":
                        self.records.append(entry["record"])
                    case "prompt":
                        self.prompts_after.append(entry["after"])
                    case "editing" if entry["sha256"] != self.written.get(entry["path"]):
                        self.edited_texts.setdefault(entry["path"], set()).add(entry["sha256"])
                    case "wrote":
                        self._wrote(entry["path"], entry["sha256"], whole=entry["whole"])
                    case "rewind":
                        for response in responses.values():
                            response.discarded |= descends(response, entry["number"])
                        responses = {(key[0], key[1], old.discarded): old for key, old in responses.items()}
        self.calls = [call for call in self.calls if call.occurrence not in denied]
        self.responses = list(responses.values())

    def _wrote(self, path: str, sha256: str | None, *, whole: bool) -> None:
        self.written[path] = sha256
        if whole:
            self.rewritten.add(path)
            self.edited_texts.pop(path, None)

    @property
    def kept(self) -> list[Response]:
        return [response for response in self.responses if not response.discarded]

    def names(self, path: str) -> bool:
        return path in self.written or any(call.path == path for call in self.calls)

    def may_change_any_file(self, *, weak: bool = False) -> bool:
        return any(call.path is None and (call.weak or not weak) for call in self.calls)

    def weakly_touched(self, path: str) -> bool:
        return any(call.weak and call.path in (None, path) for call in self.calls)
