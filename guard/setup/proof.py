"""Proof that installed hooks fire: a staged run on copies of the user's settings, with nothing of theirs set off."""

import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import UnionType

from guard.client.settings import REPOSITORY, Settings, handlers, is_ours, silenced, table
from guard.client.stream import prompt_line
from guard.client.variables import DISARMING_VARIABLES
from guard.drill.scenes import Cast
from guard.drill.stage import Stage
from guard.hooks.options import PROBE_VARIABLE, Options
from guard.records.types import Error, Seal, parse_journal_line
from guard.setup.installation import installed_options

_EVENTS = ("SessionStart", "UserPromptSubmit", "PreModelSwitch", "PreToolUse", "Stop", "SessionEnd")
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


@dataclass
class Proof:
    fired: dict[str, bool]  # by event: whether the guard process answered the scope's hook
    failures: list[str]  # of the guard itself


def may_reach_a_provider(managed: list[Settings]) -> bool:
    """Managed settings can't be copied or left out, so a client that starts under these would leave the stage."""
    variables = (name for layer in managed for name in table(layer, "env"))
    chooses = any(re.match("ANTHROPIC_|CLAUDE_CODE_USE_|.*_PROXY$", name.upper()) for name in variables)
    return chooses or any(re.search("Helper|Auth|Credential|forceLogin", key) for layer in managed for key in layer)


def stage_session(client: str, layers: dict[str, Settings], options: Options, *, with_client: bool) -> Proof:
    """The hooks take the path of a real session, up to its seal, but keep their records on the stage.

    Without the client, only the switch guard's command is called.
    """
    scope, policy = options.last("scope"), options.policy()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root, Stage(client, Path(root)) as stage:
        _furnish(stage, layers)
        cast, effort = Cast.for_policy(policy), policy.effort_of(None)
        if with_client:
            command = [client, *(["--settings", str(stage.root / _COPIES["file"])] if "file" in layers else [])]
            command += ["-p", "--model", cast.strong, *(["--effort", effort] if effort else [])]
            command += ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
            stage.call(command, (prompt_line("/model haiku") + prompt_line("write")).decode())
        else:
            hooks = (
                handler for layer in layers.values() for event, handler in handlers(layer) if event == "PreModelSwitch"
            )
            payload = json.dumps({"hook_event_name": "PreModelSwitch", "to_model": cast.weak})
            for handler in filter(is_ours, hooks):
                stage.call(["/bin/sh", "-c", handler["command"]], payload)
        fired = (stage.state / "fired").read_text().splitlines()
        lines = (line for path in stage.state.glob("journal/*/*") for line in path.read_bytes().splitlines())
        records = list(map(parse_journal_line, lines))
    failures = [str(record.reason) for record in records if isinstance(record, Error)]
    if with_client and fired and not any(isinstance(record, Seal) for record in records):
        failures.append("the staged run was not sealed")
    return Proof(
        {event: f"{scope} {event}" in fired for event in (_EVENTS if with_client else ["PreModelSwitch"])}, failures
    )


def _furnish(stage: Stage, layers: dict[str, Settings]) -> None:
    for name in layers.keys() & _COPIES.keys():
        (stage.root / _COPIES[name]).parent.mkdir(exist_ok=True)
        (stage.root / _COPIES[name]).write_text(json.dumps(_harmless(layers[name])))
        _copy_policy(layers[name], stage.work)
    if REPOSITORY in layers:
        (stage.root / ".git").mkdir()
    stage.state.mkdir(parents=True)
    (stage.state / "fired").touch()
    stage.env |= {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    # The scripted API is the proxy too, so that a request for any other host ends there.
    stage.env |= {PROBE_VARIABLE: str(stage.state), "https_proxy": stage.api.url, "no_proxy": "127.0.0.1"}


def _copy_policy(settings: Settings, work: Path) -> None:
    """The project scope names it within the project. Without it, that scope's gate would halt the staged run."""
    options = installed_options(settings)
    if options and (config := options.last("config")) and not os.path.isabs(config) and os.path.isfile(config):
        (work / config).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(config, work / config)


def _harmless(settings: Settings) -> Settings:
    copy = {key: value for key, value in silenced(settings).items() if not isinstance(value, _LEFT_OUT.get(key, ()))}
    if variables := table(copy, "env"):
        copy["env"] = {name: value for name, value in variables.items() if name in _VARIABLES}
    if isinstance(table(copy, "permissions").get("deny"), list):
        copy["permissions"] = copy["permissions"] | {"deny": []}
    if table(copy, "sandbox").get("enabled") is True:
        copy["sandbox"] = copy["sandbox"] | {"enabled": False}
    return copy
