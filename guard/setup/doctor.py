"""What stands between the installed hooks and the promise."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from guard.base.errors import EvidenceError, GuardError, UsageError, describe
from guard.client import configured_models
from guard.client.command import Command
from guard.client.program import version_of
from guard.client.settings import (
    REPOSITORY,
    Settings,
    handlers,
    is_ours,
    malformed_hook,
    managed_paths,
    read_settings,
    settings_paths,
    table,
)
from guard.client.setup import Setup
from guard.client.variables import DISARMING_VARIABLES, disarming_variables, is_on
from guard.config.sources import NoPolicyError, PolicyFlags, load_policy
from guard.hooks.events import EVENTS
from guard.hooks.registration import timeout_of
from guard.policy.names import RANK, Model
from guard.policy.remedies import CAPPED_AGENTS
from guard.policy.rules import Policy
from guard.records.state import StateDir
from guard.relay.route import NoRouteError
from guard.run.witness import route_for
from guard.setup.installation import Place, installed_options
from guard.setup.proof import may_reach_a_provider, stage_session

_OF_THE_PROJECT = ("project", "local", REPOSITORY)
_REINSTALL = "Run `model-floor install` again."
_WHY_NOT_RUN = (
    "If no other problem explains it: the tool has moved, is broken or is not on PATH (run `model-floor install` "
    "again), or the client drops the file for an invalid value (see `claude doctor`)."
)
_CHILD_SESSION = "CLAUDE_CODE_CHILD_SESSION"


@dataclass(frozen=True)
class Diagnosis:
    level: str
    text: str
    remedy: str = ""


ok, note, problem = (partial(Diagnosis, level) for level in ("ok", "note", "problem"))


class Doctor:
    def __init__(self, flags: PolicyFlags, place: Place | None, state_flag: str | None) -> None:
        """With no place, it looks in every scope."""
        self.flags = flags
        self.state_flag = state_flag
        self.paths = settings_paths(flags.folder)
        self.paths |= {f"managed {path.name}": path for path in managed_paths()[1:]}
        self.setup = Setup(Command("claude", ()), os.environ, flags.folder)
        self.paths |= {place.scope: place.path} if place else {}
        self.wanted = place
        self.layers: dict[str, Settings] = {}
        self.unreadable: list[str] = []
        for scope, path in self.paths.items():
            try:
                self.layers[scope] = read_settings(path)
            except (UsageError, OSError) as error:
                self.unreadable.append(describe(error))
        self.installed = {
            scope: options
            for scope, settings in self.layers.items()
            if (not place or scope == place.scope) and (options := installed_options(settings))
        }

    def examine(self, client: str) -> Iterator[Diagnosis]:
        policy = self._policy()
        version = None
        try:
            version = version_of(client)
            yield ok("The client is recent enough.")
        except EvidenceError as error:
            yield problem(f"{error}.")
        yield from (problem(reason, "The client skips such a file.") for reason in self.unreadable)
        yield from self._state_folders()
        yield from self._registrations()
        yield from self._hooks_turned_off()
        if version:
            yield from self._proofs(client)
            yield from self._witnesses(policy, version)
        yield from self._models(policy)
        if not policy.enforcing:
            yield note("The policy only observes, so nothing is stopped.", 'Set mode = "enforce" when ready.')
        yield note(
            "--bare, --safe-mode, --restricted, --setting-sources without the hooks' scope, a second --settings and "
            "--no-session-persistence leave a session unguarded, and can't be seen from here.",
            "Start such a job with `model-floor run`, which guards or refuses each.",
        )
        allowlist = json.dumps(_available_models(policy))
        yield note("The client's own allowlist is a good companion.", f'"availableModels": {allowlist}')

    def _policy(self) -> Policy:
        """The one given or found here, else the installed hooks'."""
        try:
            return load_policy(self.flags)
        except NoPolicyError:
            if not self.installed:
                raise
        return next(reversed(self.installed.values())).policy()

    def _shown(self, scope: str) -> str:
        return str(self.paths[scope]).removeprefix(self.flags.folder + "/")

    def _state_folders(self) -> Iterator[Diagnosis]:
        states = [options.state for options in self.installed.values()]
        states += [StateDir.locate(self.state_flag)] if self.state_flag or not states else []
        for state in {state.path: state for state in states}.values():
            try:
                state.create()
            except UsageError as error:
                yield problem(str(error))
            else:
                yield ok("The state folder can be written.")

    def _registrations(self) -> Iterator[Diagnosis]:
        if not self.installed:
            where = self._shown(self.wanted.scope) if self.wanted else "any settings file"
            remedy = "Run `model-floor install`. Jobs started by `model-floor run` don't need that."
            yield problem(f"The hooks are not installed in {where}.", remedy)
        for scope in self.installed:
            if flaw := malformed_hook(self.layers[scope]):
                yield problem(f"{self._shown(scope)}: {flaw}.", "The client runs no hook from that file.")
            ours = {event: handler for event, handler in handlers(self.layers[scope]) if is_ours(handler)}
            for name, event in EVENTS.items():
                handler, hook = ours.get(name), f"The {name} hook in {self._shown(scope)}"
                if handler is None:
                    yield problem(f"{hook} is missing.", _REINSTALL)
                elif event.blocks and (not handler["command"].endswith("|| exit 2") or handler.get("async")):
                    yield problem(f"{hook} fails open: it must end in `|| exit 2` and not be async.", _REINSTALL)
                elif not isinstance(timeout := handler.get("timeout"), int | float) or timeout < timeout_of(event):
                    yield problem(f"{hook} has too short a timeout, on which it fails open.", _REINSTALL)

    def _hooks_turned_off(self) -> Iterator[Diagnosis]:
        for name in disarming_variables(os.environ):
            yield problem(f"{name} is set, which {DISARMING_VARIABLES[name]}.", "Unset it.")
        for scope, settings in self.layers.items():
            for name in disarming_variables(table(settings, "env")):
                if scope not in _OF_THE_PROJECT or "transcript" in DISARMING_VARIABLES[name]:  # else it is ignored
                    yield problem(f"{name} in {self._shown(scope)} {DISARMING_VARIABLES[name]}.", "Remove it.")
        if is_on(child_session := self.setup.variables.get(_CHILD_SESSION)):
            text = f"{_CHILD_SESSION} is set, so an interactive 2.1.251 writes no transcript and is halted."
            is_inherited = "CLAUDECODE" in os.environ and child_session == os.environ.get(_CHILD_SESSION)
            yield (note if is_inherited else problem)(text, "Unset it where sessions start.")
        deciding = [scope for scope, settings in self.layers.items() if "disableAllHooks" in settings][-1:]
        for scope in deciding:
            reaches_ours = scope.startswith("managed") or list(self.installed) != ["managed"]
            if self.layers[scope]["disableAllHooks"] and reaches_ours:
                yield problem(f"disableAllHooks in {self._shown(scope)} turns hooks off.", "Remove it.")
        if any(layer.get("allowManagedHooksOnly") for layer in self.setup.managed) and "managed" not in self.installed:
            text = "allowManagedHooksOnly in the managed settings turns all other hooks off."
            yield problem(text, "Have an administrator run `model-floor install --scope managed`.")

    def _proofs(self, client: str) -> Iterator[Diagnosis]:
        with_client = not may_reach_a_provider(self.setup.managed)
        if self.installed and not with_client:
            text = "Managed settings choose a provider or a login, so no session is staged: it would reach them."
            yield note(text, "That the client calls the hooks is not proved.")
        for scope, options in self.installed.items():
            where = f"in {self._shown(scope)}"
            try:
                proof = stage_session(client, self.layers, options, with_client=with_client)
            except GuardError as error:
                yield problem(f"The hooks {where} would block every session: {error}")
                continue
            if missing := [event for event, fired in proof.fired.items() if not fired]:
                yield problem(f"These hooks {where} did not run: {', '.join(missing)}.", _WHY_NOT_RUN)
            if proof.failures:
                yield problem(f"The hooks {where} failed: {proof.failures[0]}.", _REINSTALL)
            if not (missing or proof.failures):
                how = "fired on the real client" if with_client else "answered"
                yield ok(f"The hooks {where} {how}: {', '.join(proof.fired)}.")

    def _witnesses(self, policy: Policy, version: tuple[int, ...]) -> Iterator[Diagnosis]:
        try:
            route_for(self.setup, version)
            under_run = "the transcript, as the policy asks" if policy.witness == "transcript" else "the relay"
        except NoRouteError as error:
            under_run = f"{'none' if policy.witness == 'relay' else 'the transcript'}, since {error}"
        text = f"Under `run` and `model-floor-claude` the witness is {under_run}. Installed hooks use the transcript."
        behind_gateway = "ANTHROPIC_BASE_URL" in self.setup.variables and not policy.trust_gateway
        caveat = "If the gateway is LiteLLM, a session with the transcript as witness halts as unverified."
        yield note(text, caveat if behind_gateway else "")

    def _models(self, policy: Policy) -> Iterator[Diagnosis]:
        choices = [*configured_models.in_variables(os.environ), *configured_models.in_frontmatter(self.flags.folder)]
        for scope, settings in self.layers.items():
            choices += configured_models.in_settings(settings, self._shown(scope))
        weak = False
        for choice in choices:
            refusal = policy.refusal_of_request(configured_models.outside_plan_mode(choice.model), choice.agent)
            if not refusal or (choice.alias and policy.refusal_of_request(choice.alias)):
                continue
            weak, text = True, f"{choice.place} names {choice.model}: {refusal}."
            if choice.is_fallback:
                yield note(text, "A run that falls back to it will be halted. Name a stronger one.")
            else:
                own_floor = f", or give {choice.agent} a floor of its own under [agents]" if choice.agent else ""
                yield problem(text, f"Name a stronger model{own_floor}.")
        if policy.refusal_of_request(family := CAPPED_AGENTS["Explore"], "Explore"):
            text = f"The built-in Explore agent runs on {family} at most, which would halt a run."
            yield problem(text, f'Add under [agents]: Explore = "{family}"')
        if not weak:
            yield ok("No setting, variable, agent, command or skill names a model below the floor.")


def _available_models(policy: Policy) -> list[str]:
    """The allowlist takes names and their prefixes, not a minimum, so each floor is spelled out to the next major."""
    floors = [*policy.floor, *(name for rule in policy.agents.values() for name in rule.floor)]
    models = [model for floor in filter(None, map(policy.model, floors)) for model in _at_least(floor)]
    models += filter(None, map(policy.model, policy.allow))
    denied = list(filter(None, map(policy.model, policy.deny)))
    kept = [model for model in models if not any(map(model.is_covered_by, denied))]
    return list(dict.fromkeys(model.canonical if model.version else model.family for model in kept))


def _at_least(floor: Model) -> list[Model]:
    families = [family for family in RANK if Model(family, None).family_meets(floor)]
    if floor.version is None:
        return [Model(family, None) for family in families]
    major, minor = floor.version
    versions = [(major, later) for later in range(minor, max(10, minor + 1))] if minor else [(major, 0)]
    return [Model(family, version) for family in families for version in [*versions, (major + 1, 0)]]
