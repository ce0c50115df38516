"""What the client's tools can do."""

from __future__ import annotations

import os

# They change nothing outside the conversation, so the gate skips them. Any other name is gated.
READ_ONLY = (
    "Read",
    "Grep",
    "Glob",
    "LS",
    "LSP",
    "NotebookRead",
    "WebFetch",
    "WebSearch",
    "ToolSearch",
    "StructuredOutput",
    "SubagentHandback",
    "AskUserQuestion",
    "TodoWrite",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "CronList",
    "ListMcpResourcesTool",
    "ReadMcpResourceTool",
    "ReadMcpResourceDirTool",
)
FILE_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
AGENT_TOOLS = ("Agent", "Task")
# They may start a subagent, whose calls are gated one by one.
DELEGATING = (*AGENT_TOOLS, "Skill", "Workflow", "SendMessage")
# Gated, but they only keep the agent's own notes.
BOOKKEEPING = ("TaskCreate", "TaskUpdate", "EnterPlanMode", "ExitPlanMode")

_PATH_KEYS = ("file_path", "notebook_path")


def has_effects(tool: str) -> bool:
    only_delegates = tool in DELEGATING and tool != "Skill"  # a skill's file may hold shell lines
    return tool not in READ_ONLY and not only_delegates and tool not in BOOKKEEPING


def target_of(tool: str, arguments: object) -> str | None:
    """The path that a file tool writes, as given."""
    if tool not in FILE_TOOLS or not isinstance(arguments, dict):
        return None
    return next((arguments[key] for key in _PATH_KEYS if isinstance(arguments.get(key), str)), None)


def comparable(arguments: object) -> object:
    """Equal for a call's input in the transcript and in a hook, where paths are absolute and defaults filled in."""
    if not isinstance(arguments, dict):
        return arguments
    return {
        key: os.path.basename(str(value)) if key in _PATH_KEYS else value for key, value in arguments.items() if value
    }
