"""Putting the hooks into a settings file, and taking them out."""

import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from guard.base.errors import UsageError
from guard.base.files import located, replace_file
from guard.base.text import printable
from guard.client.settings import (
    Settings,
    add_hooks,
    handlers,
    is_ours,
    malformed_hook,
    map_handlers,
    read_settings,
    settings_path,
)
from guard.config.sources import PolicyFlags, load_policy, policy_variables
from guard.hooks.events import EVENTS
from guard.hooks.options import Options
from guard.hooks.registration import Registration, direct_launcher, package_folders
from guard.policy.rules import Policy
from guard.policy.validation import refuse_unchecked_promises
from guard.records.state import SHELL_DEFAULT, StateDir

_REACH_HOOKS = ("floor", "pipeline", "artifacts", "mode", "effort", "notify")  # as options, but for the secret
_OBSERVE_LINE = "^[[:space:]]*mode[[:space:]]*=[[:space:]]*.observe"


@dataclass(frozen=True)
class Place:
    scope: str  # "file" for one named with --settings
    path: Path

    @classmethod
    def chosen(cls, scope: str | None, file: str | None) -> "Place":
        if scope and file:
            raise UsageError("give --scope or --settings, not both.")
        if file:
            return cls("file", Path(file).absolute())
        return cls(scope or "local", settings_path(scope or "local", os.getcwd()))

    def __str__(self) -> str:
        return printable(str(self.path).removeprefix(os.getcwd() + "/"))


def install(place: Place, flags: PolicyFlags, state_flag: str | None) -> bool:
    """False if nothing had to change."""
    policy, flags = load_policy(flags), flags.with_default_file()
    refuse_unchecked_promises(policy)
    # A shared file serves other users and machines, each with a state folder of its own.
    state = None if place.scope in ("project", "managed") and not state_flag else StateDir.locate(state_flag)
    settings = read_settings(place.path)
    if problem := malformed_hook(settings):
        raise UsageError(
            f"{place.path}: {problem}. The client would run no hook from this file. Correct it and try again."
        )
    groups = _registration(place, flags, policy, state).groups(EVENTS)
    changed = add_hooks(_without_ours(settings), groups, place.path)
    if state:
        state.create()
    return _save(place.path, settings, changed)


def uninstall(place: Place) -> bool:
    settings = read_settings(place.path)
    return _save(place.path, settings, _without_ours(settings))


def installed_options(settings: Settings) -> Options | None:
    """What the installed hooks are called with."""
    for _, handler in handlers(settings):
        if is_ours(handler) and " --scope " in handler["command"]:
            words = shlex.split(handler["command"])
            end = words.index("||") if "||" in words else None
            return Options(words[words.index("--scope") : end], os.environ, os.getcwd())
    return None


def _registration(place: Place, flags: PolicyFlags, policy: Policy, state: StateDir | None) -> Registration:
    variables = {name.lower().removeprefix("model_floor_"): name for name in policy_variables()}
    if unseen := [name for key, name in variables.items() if key not in _REACH_HOOKS]:
        raise UsageError(f"{min(unseen)} is set, but hooks don't read variables. Put the setting in the policy file.")
    portable = place.scope == "project"
    config = flags.file and _inside(flags.folder, flags.file) if portable else flags.file
    if not portable:
        _refuse_passing_copy()
    fixed = {*flags.values, *variables, *([] if config else ["pipeline", "mode"])}  # what the file does not decide
    options = [("scope", place.scope), ("pipeline" if "pipeline" in fixed else "label", policy.pipeline)]
    options += [("config", config)] if config else []
    options += [("state-dir", state.path)] if state else []
    options += [("mode", policy.mode)] if "mode" in fixed else []
    options += [("floor", name) for name in policy.floor if "floor" in fixed]
    options += [("effort", policy.effort)] if policy.effort and "effort" in fixed else []
    options += [("artifact", pattern) for _, pattern in policy.artifacts if "artifacts" in fixed]
    observing = "false" if policy.enforcing else "true"
    if config and "mode" not in fixed:  # the file may be edited later
        folder = '"${CLAUDE_PROJECT_DIR:-.}"/' if portable else ""
        observing = f"grep -qisE {shlex.quote(_OBSERVE_LINE)} {folder}{shlex.quote(config)}"
    return Registration(
        "model-floor hook" if portable else direct_launcher(state),
        shlex.join(word for name, value in options for word in (f"--{name}", value)),
        policy.pipeline,
        shlex.quote(state.path) if state else SHELL_DEFAULT,
        observing,
    )


def _refuse_passing_copy() -> None:
    """The hooks name this copy of the tool, so they would block every session once a cache is pruned."""
    for folder in (Path(sys.prefix), *package_folders()):
        # A virtual environment has the tag that marks a cache too.
        if any((above / "CACHEDIR.TAG").exists() and not (above / "pyvenv.cfg").exists() for above in folder.parents):
            raise UsageError(
                "this copy of model-floor lies in a cache, as under uvx or `pipx run`, and may vanish. "
                "Install it with `uv tool install` or `pipx install`, and run that one."
            )


def _inside(project: str, config: str) -> str:
    config = located(config)  # the shell's name for the project's folder may hold a link
    if not Path(config).is_relative_to(project):
        raise UsageError(f"{config} is outside the project, so a colleague won't have it. Move it into the project.")
    return os.path.relpath(config, project)


def _without_ours(settings: Settings) -> Settings:
    return map_handlers(settings, lambda handler: None if is_ours(handler) else handler)


def _save(path: Path, before: Settings, after: Settings) -> bool:
    if after == before:
        return False
    target = path.resolve()  # a link into someone's dotfiles stays a link
    target.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(after, indent=2, ensure_ascii=False) + "\n"
    replace_file(str(target), content.encode(errors="backslashreplace"), sync=True)
    return True
