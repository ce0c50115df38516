"""Where the client keeps its transcripts."""

import os
from collections.abc import Mapping

from guard.base.codec import object_in, text_of
from guard.base.files import read_bytes


def config_folder(environment: Mapping[str, str] = os.environ) -> str:
    return environment.get("CLAUDE_CONFIG_DIR") or (environment.get("HOME") or os.path.expanduser("~")) + "/.claude"


def global_config(environment: Mapping[str, str]) -> str:
    return (environment.get("CLAUDE_CONFIG_DIR") or os.path.dirname(config_folder(environment))) + "/.claude.json"


def projects_folder() -> str:
    return os.path.join(config_folder(), "projects")


def find_transcript(session: str, hint: str) -> str | None:
    """A worktree moves the file, and a resume from another folder leaves it where it was."""
    if os.path.exists(hint):
        return hint
    projects = os.path.dirname(os.path.dirname(hint))
    if os.path.basename(projects) != "projects" or not os.path.isdir(projects):
        return None
    paths = (f"{projects}/{project}/{session}.jsonl" for project in os.listdir(projects))
    return next(filter(os.path.exists, paths), None)


def subagent_transcripts(transcript: str) -> dict[str, str]:
    """Paths by agent ID. Workflow agents lie deeper, beside a `journal.jsonl` that is no transcript."""
    found = {}
    for folder, _, names in os.walk(transcript.removesuffix(".jsonl") + "/subagents", onerror=_unless_missing):
        for name in names:
            if name.startswith("agent-") and name.endswith(".jsonl"):
                found[name.removeprefix("agent-").removesuffix(".jsonl")] = f"{folder}/{name}"
    return found


def is_subagent(transcript: str, agent_id: str) -> bool:
    """Its `.meta.json` is written before its first request."""
    folders = os.walk(transcript.removesuffix(".jsonl") + "/subagents")
    return any(name.startswith(f"agent-{agent_id}.") for _, _, names in folders for name in names)


def subagent_facts(transcript: str) -> tuple[str | None, str | None]:
    """The agent's type and the ID of the call that started it, as far as they are on disk."""
    try:
        meta = object_in(read_bytes(transcript.removesuffix(".jsonl") + ".meta.json")) or {}
    except FileNotFoundError:
        meta = {}
    return text_of(meta, "agentType"), text_of(meta, "toolUseId")


def _unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error
