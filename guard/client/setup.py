"""How one client is set up: its command line, its variables and the settings that it will read."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from guard.base.errors import UsageError
from guard.client import settings as files
from guard.client.command import Command
from guard.client.definitions import definitions
from guard.client.folders import config_folder, global_config
from guard.client.history import project_folder
from guard.client.settings import Settings, handlers, is_ours, table
from guard.client.variables import is_on, resolve_alias

ANY_EVENT = "*"


class Setup:
    def __init__(self, command: Command, environment: Mapping[str, str], folder: str) -> None:
        self.command = command
        self.environment = environment
        self.folder = folder
        self.config_folder = os.path.join(folder, config_folder(environment))

    @property
    def project_transcripts(self) -> str:
        return project_folder(self.config_folder + "/projects", self.folder)

    @cached_property
    def own_settings(self) -> Settings:
        """What the user gave with --settings, of which the client takes only the last."""
        return self._given("--settings")

    @cached_property
    def managed(self) -> list[Settings]:
        return [self._given("--managed-settings"), *files.readable(files.managed_paths())]

    @cached_property
    def saved(self) -> list[Settings]:
        """The user's and the project's files, as far as --setting-sources leaves them in."""
        sources, paths = self.command.value("--setting-sources"), files.settings_paths(self.folder, self.config_folder)
        scopes = {scope: "local" if scope == files.REPOSITORY else scope for scope in paths if scope != "managed"}
        chosen = files.readable(paths[scope] for scope, name in scopes.items() if sources is None or name in sources)
        # Of .claude.json, only `env` is a setting.
        clients_own = files.readable([Path(self.folder, global_config(self.environment))])
        return [*({"env": table(each, "env")} for each in clients_own), *chosen]

    @property
    def layers(self) -> list[Settings]:
        """Weakest first."""
        return [*self.saved, self.own_settings, *self.managed]

    @cached_property
    def variables(self) -> dict[str, str]:
        """As the client will have them."""
        return {**self.environment, **files.variables_in(self.layers)}

    def setting(self, key: str) -> object:
        return next((layer[key] for layer in reversed(self.layers) if key in layer), None)

    @cached_property
    def own_hooks(self) -> set[str]:
        """The events on which the user's hooks may change files, with no tool call."""
        command = self.command
        events = {event for layer in self.layers for event, handler in handlers(layer) if not is_ours(handler)}
        plugins = any(any(table(layer, "enabledPlugins").values()) for layer in self.layers)
        plugins |= command.has("--plugin-dir") or command.has("--plugin-url")
        defined = any(each.has_hooks for each in definitions(self.folder, self.config_folder))
        return events | {ANY_EVENT} if plugins or defined or '"hooks"' in (command.value("--agents") or "") else events

    @property
    def may_have_host_hooks(self) -> bool:
        """An SDK's program registers its hooks over standard input."""
        return self.environment.get("CLAUDE_CODE_ENTRYPOINT") in ("sdk-py", "sdk-ts")

    @property
    def resumes(self) -> bool:
        return self.command.has("--resume") or self.command.has("--continue")

    @property
    def configured_model(self) -> str | None:
        """The name that a new conversation would ask for."""
        model = self.command.value("--model") or self.variables.get("ANTHROPIC_MODEL") or self.setting("model")
        return str(model) if model else None

    @property
    def asked_model(self) -> str | None:
        """As far as it is known before the client starts. A resumed session and an agent bring their own."""
        brings_own = self.resumes or self.command.has("--agent") or self.setting("agent")
        model = self.command.value("--model") if brings_own else self.configured_model
        return model and self.resolve(model)

    @property
    def fallback_models(self) -> list[str]:
        names = self.command.value("--fallback-model") or self.setting("fallbackModel") or []
        return [
            self.resolve(str(name).strip()) for name in (names if isinstance(names, list) else str(names).split(","))
        ]

    @property
    def names_deployments(self) -> bool:
        """On Foundry the owner chooses the name to ask for, so it says nothing of the model."""
        return is_on(self.variables.get("CLAUDE_CODE_USE_FOUNDRY"))

    def resolve(self, model: str) -> str:
        return resolve_alias(model, self.variables)

    def _given(self, flag: str) -> Settings:
        given = self.command.value(flag) or "{}"
        if given.lstrip().startswith("{"):
            return files.parse_settings(os.fsencode(given), flag)
        path = Path(self.folder, given)
        if not path.exists():
            raise UsageError(f"{flag}: there is no file {given}.")
        return files.anchored(files.read_settings(path), os.path.abspath(path.parent))
