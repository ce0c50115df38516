"""The client's settings files."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from guard.base.errors import UsageError
from guard.client.checkouts import Checkout
from guard.client.folders import config_folder

Settings = dict[str, Any]
Handler = dict[str, Any]

SCOPES = ("user", "project", "local", "managed")  # weakest first
REPOSITORY = "repository"  # the local file of a repository's main checkout, seen from a subfolder or a worktree
MANAGED_FOLDER = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")
HOOK_MARK = ": model-floor hook;"  # does nothing in a shell, and tells our entries from the user's

_HANDLER_KEYS = {"command": "command", "prompt": "prompt", "agent": "prompt", "http": "url", "mcp_tool": "tool"}


def settings_path(scope: str, project: str, config: str | None = None) -> Path:
    return {
        "user": Path(config or config_folder(), "settings.json"),
        "project": Path(project, ".claude/settings.json"),
        "local": Path(project, ".claude/settings.local.json"),
        "managed": MANAGED_FOLDER / "managed-settings.json",
    }[scope]


def settings_paths(project: str, config: str | None = None) -> dict[str, Path]:
    """The files that a session in this folder reads, weakest first."""
    paths = {scope: settings_path(scope, project, config) for scope in SCOPES}
    checkout = Checkout.around(project)
    if checkout and checkout.main not in (os.path.realpath(project), os.path.realpath(Path.home())):
        paths |= {REPOSITORY: settings_path("local", checkout.main)}
        paths["managed"] = paths.pop("managed")
    return paths


def managed_paths() -> list[Path]:
    """Weakest first."""
    return [settings_path("managed", ""), *sorted(MANAGED_FOLDER.glob("managed-settings.d/[!.]*.json"))]


def parse_settings(content: bytes, origin: object) -> Settings:
    try:
        text = content.decode("utf-8-sig")
        settings = json.loads(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin} is not valid JSON in UTF-8: {error}. Correct it and try again.") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{origin} must hold a JSON object. Correct it and try again.")
    return settings


def read_settings(path: Path) -> Settings:
    """Empty if there is no such file."""
    return parse_settings(path.read_bytes(), path) if path.exists() else {}


def readable(paths: Iterable[Path]) -> list[Settings]:
    """The client skips a file that it can't parse, and so does this."""
    found = []
    for path in paths:
        with suppress(UsageError, OSError):
            found.append(read_settings(path))
    return found


def variables_in(layers: Iterable[Settings]) -> dict[str, str]:
    return {name: str(value) for layer in layers for name, value in table(layer, "env").items()}


def table(settings: Settings, key: str) -> dict[str, Any]:
    value = settings.get(key)
    return value if isinstance(value, dict) else {}


def handlers(settings: Settings) -> Iterator[tuple[str, Handler]]:
    """Each hook handler with its event, passing over what has the wrong shape."""
    for event, groups in table(settings, "hooks").items():
        for group in groups if isinstance(groups, list) else []:
            if isinstance(group, dict) and isinstance(group.get("hooks"), list):
                yield from ((event, member) for member in group["hooks"] if isinstance(member, dict))


def malformed_hook(settings: Settings) -> str | None:
    """What is wrong with the shape of a hook entry, for which the client would drop the others too."""
    for event, groups in table(settings, "hooks").items():
        if not isinstance(groups, list):
            return f'"{event}" under "hooks" must be a list'
        for group in groups:
            if not isinstance(group, dict) or not isinstance(group.get("hooks"), list):
                return f'each entry of "{event}" must be an object with a list under "hooks"'
            if not isinstance(group.get("matcher", ""), str):
                return f'a "matcher" under "{event}" must be text'
            if problem := next(filter(None, map(_malformed_handler, group["hooks"])), None):
                return f'a hook under "{event}" {problem}'
    return None


def _malformed_handler(handler: object) -> str | None:
    if not isinstance(handler, dict) or not isinstance(kind := handler.get("type"), str) or kind not in _HANDLER_KEYS:
        return f'must have a "type", one of {", ".join(_HANDLER_KEYS)}'
    if not isinstance(handler.get(_HANDLER_KEYS[kind]), str):
        return f'must have text under "{_HANDLER_KEYS[kind]}"'
    timeout = handler.get("timeout", 1)
    return None if type(timeout) in (int, float) and timeout > 0 else 'must have a number above 0 as its "timeout"'


def is_ours(handler: Handler) -> bool:
    words = [handler.get("command"), *(handler["args"] if isinstance(handler.get("args"), list) else ())]
    return any(isinstance(word, str) and word.startswith(HOOK_MARK) for word in words)


def map_handlers(settings: Settings, change: Callable[[Handler], Handler | None]) -> Settings:
    """A copy with each handler changed or, for None, removed along with whatever that leaves empty."""

    def changed_group(group: Any) -> Any:
        if not isinstance(group, dict) or not isinstance(group.get("hooks"), list) or not group["hooks"]:
            return group
        members = [change(member) if isinstance(member, dict) else member for member in group["hooks"]]
        kept = [member for member in members if member is not None]
        return group | {"hooks": kept} if kept else None

    if not table(settings, "hooks"):
        return settings
    hooks = {}
    for event, groups in settings["hooks"].items():
        if not isinstance(groups, list) or not groups:
            hooks[event] = groups
        elif kept := [group for group in map(changed_group, groups) if group is not None]:
            hooks[event] = kept
    return settings | {"hooks": hooks} if hooks else {key: settings[key] for key in settings if key != "hooks"}


def add_hooks(settings: Settings, groups: dict[str, list[Any]], origin: object) -> Settings:
    hooks = settings.get("hooks", {})
    if not isinstance(hooks, dict) or not all(isinstance(hooks.get(event, []), list) for event in groups):
        raise UsageError(f'{origin}: "hooks" must map each event to a list. Correct it and try again.')
    return settings | {"hooks": hooks | {event: hooks.get(event, []) + added for event, added in groups.items()}}


def silenced(settings: Settings) -> Settings:
    """For a probe: a copy in which only our hooks do anything, and which is as valid or invalid as the original."""

    def without_effect(handler: Handler) -> Handler | None:
        if handler.get("type") in ("prompt", "agent", "http", "mcp_tool"):
            return None
        is_users_command = isinstance(handler.get("command"), str) and not is_ours(handler)
        return handler | {"command": "true"} if is_users_command else handler

    plugins = {name: False if on is True else on for name, on in table(settings, "enabledPlugins").items()}
    return map_handlers(settings, without_effect) | ({"enabledPlugins": plugins} if plugins else {})


def anchored(settings: Settings, folder: str) -> Settings:
    """A copy that means the same in another folder: some paths in a settings file start at the file's own."""

    def rule(text: Any) -> Any:
        match = re.fullmatch(r"(Read|Edit|Write|MultiEdit|NotebookEdit|Glob|Grep)\(/(?!/)(.*)\)", str(text))
        return f"{match[1]}(/{folder}/{match[2]})" if match else text

    def path(text: Any) -> Any:
        return os.path.join(folder, text) if isinstance(text, str) and not text.startswith("~") else text

    def each(lists: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
        return {key: list(map(change, value)) if isinstance(value, list) else value for key, value in lists.items()}

    copy = dict(settings)
    if permissions := table(settings, "permissions"):
        copy["permissions"] = each(permissions, rule)
    if paths := table(table(settings, "sandbox"), "filesystem"):
        copy["sandbox"] = settings["sandbox"] | {"filesystem": each(paths, path)}
    return copy
