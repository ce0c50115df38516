"""What the client's tools can do."""

import os

from guard.base.codec import digest, text_of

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
    # A skill's file may hold shell lines, and a message may go to another session.
    only_delegates = tool in DELEGATING and tool not in ("Skill", "SendMessage")
    return tool not in READ_ONLY and not only_delegates and tool not in BOOKKEEPING


def argument(arguments: object, key: str) -> str | None:
    return text_of(arguments, key) if isinstance(arguments, dict) else None


def runs_in_background(tool: str, arguments: object) -> bool:
    return tool == "Monitor" or (isinstance(arguments, dict) and arguments.get("run_in_background") is True)


def runs_out_of_reach(tool: str, arguments: object) -> bool:
    return tool in AGENT_TOOLS and argument(arguments, "isolation") == "remote"


def target_of(tool: str, arguments: object) -> str | None:
    """The path that a file tool writes, as given."""
    if tool not in FILE_TOOLS or not isinstance(arguments, dict):
        return None
    return next((arguments[key] for key in _PATH_KEYS if isinstance(arguments.get(key), str)), None)


def written_digest(tool: str, arguments: object) -> str | None:
    """The SHA-256 of the text that a Write is given."""
    return digest(argument(arguments, "content") or "") if tool == "Write" else None


def comparable(arguments: object) -> object:
    """Equal for a call's input in the transcript and in a hook, where paths are absolute and defaults filled in."""
    if not isinstance(arguments, dict):
        return arguments
    return {
        key: os.path.basename(str(value)) if key in _PATH_KEYS else value for key, value in arguments.items() if value
    }
