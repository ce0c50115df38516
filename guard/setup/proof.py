"""Proof that installed hooks fire: a staged run on copies of the user's settings, with nothing of theirs set off."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from types import UnionType

from guard.client.settings import REPOSITORY, Settings, map_handlers, table, without_effect, without_plugins
from guard.client.stream import prompt_line
from guard.client.variables import DISARMING_VARIABLES
from guard.drill.stage import Stage
from guard.hooks.context import PROBE_VARIABLE
from guard.hooks.probe import witness_path
from guard.hooks.registration import is_ours
from guard.setup.installation import installed_options

_EVENTS = ("SessionStart", "UserPromptSubmit", "PreModelSwitch", "PreToolUse", "Stop", "SessionEnd")
_WITHOUT_A_PROMPT = ("SessionStart", "SessionEnd")
_VARIABLES = (*DISARMING_VARIABLES, "CLAUDE_CODE_SHELL_PREFIX", "PATH")
# They run a program, reach a network, or would stop the staged switch before it gets to a hook.
# A value of another type stays in, as the client drops the whole file for it.
_LEFT_OUT: dict[str, type | UnionType] = {
    **dict.fromkeys(("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"), str),
    **dict.fromkeys(("otelHeadersHelper", "agent", "forceLoginMethod", "model"), str),
    "forceLoginOrgUUID": str | list,
    "extraKnownMarketplaces": dict,
    "availableModels": list,
    "enforceAvailableModels": bool,
}
_COPIES = {
    "user": "home/.claude/settings.json",
    "project": "work/.claude/settings.json",
    "local": "work/.claude/settings.local.json",
    REPOSITORY: ".claude/settings.local.json",
    "file": "settings.json",
}


def fired_hooks(client: str, layers: dict[str, Settings], scope: str) -> dict[str, bool]:
    """For each event that was staged, whether the hook in this scope was called and could load its policy."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root, Stage(client, Path(root)) as stage:
        for name in layers.keys() & _COPIES.keys():
            (stage.root / _COPIES[name]).parent.mkdir(exist_ok=True)
            (stage.root / _COPIES[name]).write_text(json.dumps(_harmless(layers[name])))
            _copy_policy(layers[name], stage.work)
        if REPOSITORY in layers:
            (stage.root / ".git").mkdir()
        stage.env |= {name: os.environ[name] for name in _VARIABLES if name in os.environ} | {PROBE_VARIABLE: root}
        command = [client, *(["--settings", str(stage.root / _COPIES["file"])] if "file" in layers else [])]
        # Managed settings can't be copied or left out. If they choose a provider, a prompt would really be sent.
        managed = table(layers.get("managed", {}), "env")
        if any(name.startswith(("ANTHROPIC_", "CLAUDE_CODE_USE_")) for name in managed):
            events: tuple[str, ...] = _WITHOUT_A_PROMPT
            stage.call([*command, "--init-only"])
        else:
            events = _EVENTS
            command += ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
            stage.call(command, (prompt_line("/model haiku") + prompt_line("write")).decode())
        return {event: os.path.exists(witness_path(root, scope, event)) for event in events}


def _copy_policy(settings: Settings, work: Path) -> None:
    """The project scope names it within the project. Without it, that scope's gate would halt the staged run."""
    options = installed_options(settings)
    if options and (config := options.last("config")) and not os.path.isabs(config) and os.path.isfile(config):
        (work / config).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(config, work / config)


def _harmless(settings: Settings) -> Settings:
    copy = map_handlers(settings, lambda handler: handler if is_ours(handler) else without_effect(handler))
    copy = {key: value for key, value in without_plugins(copy).items() if not isinstance(value, _LEFT_OUT.get(key, ()))}
    if variables := table(copy, "env"):
        copy["env"] = {name: value for name, value in variables.items() if name in _VARIABLES}
    if isinstance(table(copy, "permissions").get("deny"), list):
        copy["permissions"] = copy["permissions"] | {"deny": []}
    if table(copy, "sandbox").get("enabled") is True:
        copy["sandbox"] = copy["sandbox"] | {"enabled": False}
    return copy
