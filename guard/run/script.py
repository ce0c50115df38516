"""Running a script, whose clients join from PATH or inherit a relay's variables."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace

from guard.base.errors import EvidenceError
from guard.client.command import Command
from guard.client.diagnostics import LOG_VARIABLE, RELAY_MARK, shows_unmarked_response
from guard.client.setup import Setup
from guard.relay.route import NoRouteError
from guard.run.job import Guard
from guard.run.member import Member
from guard.run.members import Members
from guard.run.output import Output
from guard.run.process import has_terminal
from guard.run.witness import route_for

_WAY_OUT = "If the script finds `claude` on PATH, pass --witness transcript"
_UNSEEN = (
    "a client that was started by its path went round the relay, so no witness saw its answers. "
    "Start `claude` from PATH, or `model-floor-claude`"
)


def run_script(guard: Guard, members: Members, output: Output) -> None:
    run, environment = guard.run, guard.joining(guard.job.environment)
    try:
        if run.policy.witness != "transcript":
            environment = _shared_member(guard, members).environment
    except EvidenceError as error:
        run.fail("run", str(error))
        if run.policy.enforcing:
            return
    # Only the script's own clients inherit this log. Those that join are guarded, and get the user's value back.
    log = f"{guard.folder}/diagnostics"
    with guard.lock:
        guard.replaced[LOG_VARIABLE, log] = environment.get(LOG_VARIABLE)
        run.spans.note(run.spans.open())
    # A terminal signals all of its own group, and would stop any other that read from it.
    guard.supervisor.signals_group = not has_terminal()
    guard.supervisor.run(guard.job.words, environment | {LOG_VARIABLE: log}, output)
    had_unseen_client = _read_log(log, environment.get(LOG_VARIABLE))
    with guard.lock:
        if had_unseen_client:
            run.fail("run", _UNSEEN)
        if had_unseen_client or (run.fault and not run.policy.enforcing):
            run.spans.taint_commands()


def _shared_member(guard: Guard, members: Members) -> Member:
    """For the clients that the script starts by their path, or from an SDK."""
    setup = Setup(Command("claude", ()), guard.job.environment, os.getcwd())
    try:
        route = route_for(setup, None)
    except NoRouteError as error:
        raise EvidenceError(f"the relay can't be put in the script's path: {error}. {_WAY_OUT}") from None
    member = members.add(setup, replace(route, marks=(RELAY_MARK,)))
    member.client.is_shared = True
    if names := member.overridden_variables():
        raise EvidenceError(
            f"{names[0]} in the client's settings would take the script's clients round the relay. "
            f"Set it in the environment instead. {_WAY_OUT}"
        )
    return member


def _read_log(path: str, users_log: str | None) -> bool:
    """Whether it shows a client that no witness saw. If the user asked for such a log, the lines go on to that."""
    with open(path, "a+b") as log:
        if users_log:
            with suppress(OSError), open(users_log, "ab") as copy:  # the client would carry on too
                log.seek(0)
                shutil.copyfileobj(log, copy)
        log.seek(0)
        return shows_unmarked_response(log)
