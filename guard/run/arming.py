"""The settings that put the guard's hooks into a client, and the probe that proves that the client takes them."""

import json
import os
import shlex
from collections.abc import Mapping
from contextlib import closing

from guard.base.files import replace_file, write_all
from guard.client.payloads import Reply
from guard.client.program import call_client
from guard.client.settings import Settings, add_hooks, silenced, table
from guard.client.setup import Setup
from guard.client.variables import DISARMING_VARIABLES
from guard.hooks.boundary import RUN_VARIABLE
from guard.hooks.events import EVENTS, EVENTS_BESIDE_THE_RELAY, HookEvent
from guard.hooks.options import PROBE_VARIABLE
from guard.hooks.registration import Registration, direct_launcher
from guard.hooks.server import Message, Server
from guard.run.job import Guard, new_socket


def gate_failure_mark(guard: Guard) -> str:
    return f"{guard.folder}/gate-failed"


def armed_settings(guard: Guard, setup: Setup, socket: str, relay_variables: Mapping[str, str]) -> str:
    """The file for --settings: the user's own, with the hooks, and with the variables if there is a relay."""
    if not relay_variables:
        return _saved(guard, _for_the_transcript(_with_hooks(guard, setup, socket, EVENTS)))
    # Only a hook of the user's could change a file between a tool's return and the next request.
    after_tools = {"PostToolUse": EVENTS["PostToolUse"]} if setup.own_hooks or setup.may_have_host_hooks else {}
    settings = _with_hooks(guard, setup, socket, EVENTS_BESIDE_THE_RELAY | after_tools)
    settings["env"] |= relay_variables
    return _saved(guard, settings if setup.own_hooks else settings | {"disableAllHooks": False})


def probe(guard: Guard, setup: Setup) -> dict[str, str] | None:
    """The variables that a hook sees, or None if none runs. None of the user's own fire, except managed ones.

    One bad value makes the client drop all of --settings, and managed settings can shut out our hooks.
    """
    seen: list[dict[str, str]] = []

    def note(message: Message) -> Reply:
        seen.append(message.variables)
        return Reply()

    with closing(Server(new_socket(), note)) as server:
        settings = _for_the_transcript(_with_hooks(guard, setup, server.path, {"SessionStart": EVENTS["SessionStart"]}))
        words = ["--init-only", "--setting-sources", "", "--settings", _saved(guard, silenced(settings))]
        words += [word for each in setup.command.arguments if each.flag == "--managed-settings" for word in each.words]
        done = call_client([setup.command.program, *words], setup.environment, setup.folder)
    if not seen:
        write_all(2, done.stderr[-2000:])
    return seen[0] if seen else None


def _with_hooks(guard: Guard, setup: Setup, socket: str, events: Mapping[str, HookEvent]) -> Settings:
    state, policy = guard.job.state, guard.job.policy
    registration = Registration(
        direct_launcher(state),
        shlex.join(["--run", socket, "--scope", "run", "--mode", policy.mode]),
        policy.pipeline,
        shlex.quote(state.path),
        observing="false" if policy.enforcing else "true",
        exec_form=True,
        failure_mark=shlex.quote(gate_failure_mark(guard)),
    )
    settings = add_hooks(setup.own_settings, registration.groups(events), "--settings")
    return settings | {"env": table(settings, "env") | {RUN_VARIABLE: socket, PROBE_VARIABLE: ""}}


def _for_the_transcript(settings: Settings) -> Settings:
    return settings | {"disableAllHooks": False, "env": settings["env"] | dict.fromkeys(DISARMING_VARIABLES, "")}


def _saved(guard: Guard, settings: Settings) -> str:
    """They may hold a secret, which must stay off the command line."""
    path = f"{guard.folder}/settings-{os.urandom(4).hex()}.json"
    replace_file(path, json.dumps(settings).encode(), mode=0o600)
    return path
