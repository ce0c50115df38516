"""Which witness a client gets."""

from collections.abc import Mapping

from guard.base.errors import EvidenceError
from guard.base.files import reading
from guard.client.command import DISARMING_FLAGS, REMOTE_FLAGS
from guard.client.program import OLDEST_ON_THE_WIRE, dotted, version_of
from guard.client.settings import variables_in
from guard.client.setup import Setup
from guard.client.variables import DISARMING_VARIABLES, disarming_variables
from guard.core.transcripts import hidden_models
from guard.policy.rules import Policy
from guard.relay.route import NoRouteError, Route, plan_route
from guard.run.arming import probe
from guard.run.job import Guard

_NO_HOOKS = (
    "the client did not run the guard's hooks. Look for an invalid value in --settings, "
    "allowManagedHooksOnly or disableAllHooks in managed settings, or a wrapper that turns hooks off"
)


def route_for(setup: Setup, version: tuple[int, ...] | None) -> Route:
    """Raises NoRouteError with the reason why the relay can't be put in this client's path."""
    if version and version < OLDEST_ON_THE_WIRE:
        raise NoRouteError(f"the relay needs Claude Code {dotted(OLDEST_ON_THE_WIRE)} or later")
    return plan_route(setup.variables, variables_in(setup.managed), setup.layers)


def choose_witness(guard: Guard, setup: Setup) -> Route | None:
    """The relay's route, or None for the transcript. Raises EvidenceError if neither will do."""
    policy, version = guard.job.policy, version_of(setup.command.program, setup.environment)
    for flag in filter(setup.command.has, REMOTE_FLAGS):
        raise EvidenceError(f"{flag} runs the agent out of reach. Leave it out")
    seen = reason = None
    if _is_a_script(setup.command.program):  # it may set variables of its own
        seen = _seen_by_hooks(guard, setup)
        setup.variables = seen | variables_in(setup.layers)
    if policy.witness != "transcript":
        try:
            return route_for(setup, version)
        except NoRouteError as error:
            reason = str(error)
    if policy.witness == "relay":
        raise EvidenceError(f"the relay can't be the witness: {reason}")
    if problem := _transcript_problem(setup, policy) or _disarming_problem(seen or _seen_by_hooks(guard, setup)):
        raise EvidenceError(f"{problem}. The relay can't be the witness: {reason}" if reason else problem)
    if reason:
        guard.job.tell(f"the transcript is the witness, since {reason}")
    return None


def _is_a_script(program: str) -> bool:
    with reading(program) as file:
        return file.read(2) == b"#!"


def _seen_by_hooks(guard: Guard, setup: Setup) -> dict[str, str]:
    if (variables := probe(guard, setup)) is None:
        raise EvidenceError(_NO_HOOKS)
    return variables


def _disarming_problem(variables: Mapping[str, str]) -> str | None:
    return next((f"{name} {DISARMING_VARIABLES[name]}. Unset it" for name in disarming_variables(variables)), None)


def _transcript_problem(setup: Setup, policy: Policy) -> str | None:
    for flag in filter(setup.command.has, DISARMING_FLAGS):
        return f"{flag} {DISARMING_FLAGS[flag]}. Leave it out"
    # The guard overrides a setting that turns hooks off, but not if the user's own would come on with it.
    in_settings = [
        name for name in disarming_variables(variables_in(setup.layers)) if "hooks" in DISARMING_VARIABLES[name]
    ]
    causes = ["disableAllHooks"] if setup.setting("disableAllHooks") else in_settings
    if causes and setup.own_hooks:
        return (
            f"{causes[0]} in the client's settings turns hooks off, and turning the guard's on would turn on "
            "yours too. Remove that setting, or your hooks"
        )
    return _disarming_problem(setup.environment) or (None if policy.trust_gateway else hidden_models(setup))
