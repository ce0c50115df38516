"""Add the hooks to a command, and prove that the client will run them."""

import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from guard.base.errors import EvidenceError, UsageError
from guard.base.files import write_all
from guard.client import settings as client_settings
from guard.client.command import DISARMING_FLAGS, Command
from guard.client.definitions import definitions
from guard.client.program import START_TIMEOUT, version_problem
from guard.client.settings import Settings, add_hooks, handlers, map_handlers, table, without_effect
from guard.client.variables import DISARMING_VARIABLES, disarming_variables, resolve_alias
from guard.evidence.artifacts import is_glob
from guard.hooks.context import PROBE_VARIABLE, RUN_VARIABLE
from guard.hooks.probe import witness_path
from guard.hooks.registration import Registration, direct_launcher, is_ours
from guard.policy.rules import Policy
from guard.records.state import StateDir

_SCOPE = "run"


@dataclass(frozen=True)
class OwnSettings:
    """What the user gave with --settings, of which the client takes only the last."""

    values: Settings
    from_file: bool  # then it may hold secrets, and must stay off the command line

    @classmethod
    def of(cls, command: Command) -> "OwnSettings":
        given = command.value("--settings") or "{}"
        if given.lstrip().startswith("{"):
            return cls(client_settings.parse_settings(os.fsencode(given), "--settings"), from_file=False)
        if not os.path.exists(given):
            raise UsageError(f"--settings: there is no file {given}.")
        values = client_settings.read_settings(Path(given))
        return cls(client_settings.anchored(values, os.path.dirname(os.path.abspath(given))), from_file=True)


class Arming:
    def __init__(self, command: Command, policy: Policy, state: StateDir, run_id: str) -> None:
        self.command = command
        self.own = OwnSettings.of(command)
        self.folder = f"{state.active}/{run_id}"
        files = client_settings.readable_settings(os.getcwd(), command.value("--setting-sources"))
        self.layers = [*files, self.own.values]
        self.enforcing = policy.enforcing
        arguments = ["--state-dir", state.path, "--run", run_id, "--scope", _SCOPE, "--label", policy.pipeline]
        registration = Registration(
            direct_launcher(state),
            shlex.join([*arguments, "--mode", policy.mode]),
            policy.pipeline,
            shlex.quote(state.path),
            observing="false" if policy.enforcing else "true",
            exec_form=True,
            file_names=_file_names(policy),
        )
        self.settings = add_hooks(self.own.values, registration.groups(), "--settings") | {"disableAllHooks": False}
        variables = dict.fromkeys((*DISARMING_VARIABLES, PROBE_VARIABLE), "") | {RUN_VARIABLE: self.folder}
        self.settings["env"] = table(self.own.values, "env") | variables

    @cached_property
    def has_own_hooks(self) -> bool:
        configured = any(not is_ours(handler) for layer in self.layers for _, handler in handlers(layer))
        plugins = any(any(table(layer, "enabledPlugins").values()) for layer in self.layers)
        plugins |= self.command.has("--plugin-dir") or self.command.has("--plugin-url")
        in_files = (each.has_hooks for each in definitions(os.getcwd(), ["agents"]))
        return configured or plugins or '"hooks"' in (self.command.value("--agents") or "") or any(in_files)

    @property
    def asked_model(self) -> str | None:
        """As far as it is known before the client starts. A resumed session and an agent bring their own."""
        named = [self.command.value("--model")]
        has_agent = self.command.has("--agent") or any(layer.get("agent") for layer in self.layers)
        if not (has_agent or self.command.has("--resume") or self.command.has("--continue")):
            named += [self._variables.get("ANTHROPIC_MODEL"), *(layer.get("model") for layer in self.layers[::-1])]
        return next((self.resolve(str(model)) for model in named if model), None)

    def resolve(self, model: str) -> str:
        return resolve_alias(model, self._variables)

    @property
    def _variables(self) -> dict[str, Any]:
        """As the client will have them."""
        in_settings = {name: value for layer in self.layers for name, value in table(layer, "env").items()}
        return dict(os.environ) | self.command.variables | in_settings

    def arm(self, command: Command) -> Command:
        return command.with_options({"--settings": self._argument(self.settings, "settings.json")})

    def prove(self) -> None:
        """Raises EvidenceError unless hooks will run and a transcript will be written."""
        for flag, effect in DISARMING_FLAGS.items():
            if self.command.has(flag):
                raise EvidenceError(f"{flag} {effect}. Leave it out")
        _refuse_variables(disarming_variables(os.environ))
        self._refuse_to_wake_hooks()
        try:
            if problem := version_problem(self.command.launcher):
                raise EvidenceError(problem)
            self._probe()
        except subprocess.TimeoutExpired:
            raise EvidenceError(f"the client did not start within {START_TIMEOUT} seconds") from None

    def _refuse_to_wake_hooks(self) -> None:
        """The guard overrides a setting that turns hooks off, but not if the user's own would come on with it."""
        disabled = next((layer["disableAllHooks"] for layer in self.layers[::-1] if "disableAllHooks" in layer), False)
        variables = disarming_variables(self._variables)
        causes = (
            ["disableAllHooks"] if disabled else [name for name in variables if "hooks" in DISARMING_VARIABLES[name]]
        )
        if causes and self.has_own_hooks:
            raise EvidenceError(
                f"{causes[0]} in the client's settings turns hooks off, and turning the guard's on would turn on "
                "yours too. Remove that setting, or your hooks"
            )

    def _probe(self) -> None:
        """One bad value makes the client drop all of --settings, and managed settings can shut out our hooks."""
        quiet = map_handlers(self.settings, lambda handler: handler if is_ours(handler) else without_effect(handler))
        quiet = client_settings.without_plugins(quiet) | {"env": quiet["env"] | {PROBE_VARIABLE: self.folder}}
        options = ["--init-only", "--setting-sources", "", "--settings", self._argument(quiet, "probe.json")]
        done = subprocess.run(
            [*self.command.launcher, *options], stdin=subprocess.DEVNULL, capture_output=True, timeout=START_TIMEOUT
        )
        witness = Path(witness_path(self.folder, _SCOPE, "SessionStart"))
        if not witness.exists():
            write_all(2, done.stderr[-2000:])
            raise EvidenceError(
                "the client did not run the guard's hooks. Look for an invalid value in --settings, "
                "allowManagedHooksOnly or disableAllHooks in managed settings, or a wrapper that turns hooks off"
            )
        _refuse_variables(witness.read_text().split())

    def _argument(self, settings: Settings, name: str) -> str:
        if not self.own.from_file:
            return json.dumps(settings)
        path = Path(self.folder, name)
        path.write_text(json.dumps(settings))
        return str(path)


def _file_names(policy: Policy) -> tuple[str, ...] | None:
    if any(is_glob(pattern) for _, pattern in policy.artifacts):
        return None
    paths = [os.path.join(*artifact) for artifact in policy.artifacts]
    return tuple(dict.fromkeys(map(os.path.basename, [*paths, *map(os.path.realpath, paths)])))


def _refuse_variables(names: list[str]) -> None:
    if names:
        raise EvidenceError(f"{names[0]} {DISARMING_VARIABLES[names[0]]}. Unset it")
