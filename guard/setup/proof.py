"""Proof that installed hooks fire: a staged run on copies of the user's settings, with nothing of theirs set off."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from guard.client.settings import Settings, map_handlers, table, without_effect
from guard.client.stream import prompt_line
from guard.client.variables import DISARMING_VARIABLES
from guard.drill.stage import Stage
from guard.hooks.context import PROBE_VARIABLE, Options
from guard.hooks.probe import witness_path
from guard.hooks.registration import is_ours

_EVENTS = ("SessionStart", "UserPromptSubmit", "PreModelSwitch", "PreToolUse", "Stop", "SessionEnd")
_WITHOUT_A_PROMPT = ("SessionStart", "SessionEnd")
_VARIABLES = (*DISARMING_VARIABLES, "CLAUDE_CODE_SHELL_PREFIX", "PATH")
# They run a program, reach a network, or would stop the staged switch before it gets to a hook.
_LEFT_OUT = (
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper", "agent"),
    *("enabledPlugins", "extraKnownMarketplaces", "forceLoginMethod", "forceLoginOrgUUID", "sandbox"),
    *("model", "availableModels", "enforceAvailableModels"),
)
_COPIES = {
    "user": "home/.claude/settings.json",
    "project": "work/.claude/settings.json",
    "local": "work/.claude/settings.local.json",
    "file": "settings.json",
}


def fired_hooks(client: str, layers: dict[str, Settings], scope: str, options: Options) -> dict[str, bool]:
    """For each event that was staged, whether the hook in this scope was called and could load its policy."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root, Stage(client, Path(root)) as stage:
        for name in layers.keys() & _COPIES.keys():
            (stage.root / _COPIES[name]).parent.mkdir(exist_ok=True)
            (stage.root / _COPIES[name]).write_text(json.dumps(_harmless(layers[name])))
        if (config := options.last("config")) and not os.path.isabs(config) and os.path.isfile(config):
            (stage.work / config).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(config, stage.work / config)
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


def _harmless(settings: Settings) -> Settings:
    copy = map_handlers(settings, lambda handler: handler if is_ours(handler) else without_effect(handler))
    copy = {key: value for key, value in copy.items() if key not in _LEFT_OUT}
    if variables := table(copy, "env"):
        copy["env"] = {name: value for name, value in variables.items() if name in _VARIABLES}
    if permissions := table(copy, "permissions"):
        copy["permissions"] = permissions | {"deny": []}
    return copy
