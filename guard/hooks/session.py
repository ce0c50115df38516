"""The life of a run as hooks see it. Under `run` they only gather evidence; installed, they also begin and seal."""

from __future__ import annotations

import os
import time

from guard.base.files import lock, read_bytes
from guard.client.payloads import Reply, ToolUse
from guard.client.tools import FILE_TOOLS
from guard.client.variables import DISARMING_VARIABLES, disarming_variables
from guard.evidence.artifacts import watch
from guard.evidence.observer import answer_key
from guard.evidence.scan import follow, scan
from guard.records.sidecar import sha256_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.client.payloads import Payload
    from guard.evidence.ledger import Ledger, Thread
    from guard.hooks.context import Hook

ANSWER_DEADLINE = 10.0
_WRITE_LAG = 0.15  # the client writes its transcript every 100 ms
_SETTLED = 2.0
_POLL = 0.01
# Holds the lock that it inherits for as long as the client lives, so that a session that dies is seen to be dead.
_KEEPER = 'cd /; while kill -0 "$0" && [ -d "$1" ]; do sleep 1 || exit; done'


def set_up(ledger: Ledger, hook: Hook) -> None:
    """A new ledger of installed hooks."""
    ledger.cwd = os.path.realpath(hook.options.flags.folder)
    _adopt_policy(ledger, hook)
    if hook.client_pid and hook.client_pid.isdigit() and _is_running(int(hook.client_pid)):
        ledger.asked = _model_flag(hook.client_pid)
        ledger.lock = ledger.run_id
        held = lock(f"{ledger.state.locks}/{ledger.lock}")
        quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1, 2)]
        os.set_inheritable(held, True)
        command = ["sh", "-c", _KEEPER, hook.client_pid, ledger.folder]
        path = {"PATH": os.defpath + ":" + os.environ.get("PATH", "")}
        os.posix_spawn("/bin/sh", command, path, file_actions=quiet, setsid=True)
        os.close(held)


def _model_flag(pid: str) -> str | None:
    """2.1.251 tells no hook which model was asked for. Where there is a /proc, the client's command line does."""
    path = f"/proc/{pid}/cmdline"
    if not os.access(path, os.R_OK):
        return None
    from guard.client.command import Command

    return Command.of_client(os.fsdecode(read_bytes(path)).split("\0")).value("--model")


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _adopt_policy(ledger: Ledger, hook: Hook) -> None:
    ledger.pipeline = hook.policy.pipeline
    watch(ledger, hook.policy)


def ensure_started(ledger: Ledger, hook: Hook) -> None:
    follow(ledger, hook.payload)
    if not ledger.started_at:
        from guard.evidence.start import begin

        _adopt_policy(ledger, hook)
        ledger.prompt_id = hook.payload.prompt_id
        begin(ledger, hook.policy)


def seal_installed(ledger: Ledger, hook: Hook, failure: str | None = None) -> None:
    if not ledger.wrapped and ledger.started_at and ledger.changed_since_seal:
        from guard.evidence.seal import seal

        seal(ledger, hook.policy, failure)


def end_installed_run(ledger: Ledger, hook: Hook) -> None:
    if not ledger.wrapped and ledger.started_at:
        scan(ledger, hook.policy)
        seal_installed(ledger, hook)
        ledger.flush()
        ledger.history_is_clean = ledger.history_is_clean and not ledger.fault
        ledger.next_run()


def on_session_start(hook: Hook) -> Reply:
    with hook.ledger() as ledger:
        follow(ledger, hook.payload)
    return Reply()


def on_prompt(hook: Hook) -> Reply:
    payload = hook.payload
    with hook.ledger() as ledger:
        if not payload.prompt_id or payload.prompt_id != ledger.prompt_id:
            end_installed_run(ledger, hook)
            ledger.note("prompt", after=ledger.main_responses)
        ensure_started(ledger, hook)
        ledger.prompt_id = payload.prompt_id
        scan(ledger, hook.policy)
        ledger.responses_before_prompt = ledger.main_responses
        for thread in ledger.threads.values():
            thread.answered = False
        for name in disarming_variables(os.environ):
            ledger.fail("hook", f"{name} {DISARMING_VARIABLES[name]}. Unset it")
        if ledger.fault and hook.policy.enforcing and (ledger.wrapped or disarming_variables(os.environ)):
            if ledger.is_news(f"prompt {payload.prompt_id}", hook.identity):
                ledger.record("denial", hook=payload.event, reason=ledger.fault["reason"])
            seal_installed(ledger, hook)
            return Reply.block_prompt(f"halted: {ledger.fault['reason']}")
        ledger.sessions[payload.session]["prompted"] = True
    return Reply()


def on_call_done(hook: Hook) -> Reply:
    """After a file tool, note what it left. After an Agent call, end the parent too: a halt ends only the subagent."""
    use = ToolUse(hook.payload)
    with hook.ledger() as ledger:
        if use.tool in FILE_TOOLS and use.path and (ledger.literals or ledger.globs):
            path = os.path.realpath(use.path)
            ledger.note("wrote", path=path, sha256=sha256_of(path), whole=use.tool == "Write")
        if ledger.fault and hook.policy.enforcing:
            seal_installed(ledger, hook)
            return Reply.halt(f"halted: {ledger.fault['reason']}", status=0)
    return Reply()


def on_stop(hook: Hook) -> Reply:
    """A turn's last response has no call to gate and may not be on disk yet, so wait for it and judge it."""
    payload = hook.payload
    if payload.agent_id and (not payload.agent_type or payload.agent_id.startswith("hook-agent-")):
        return Reply()  # one of the client's helpers, which no transcript holds
    answer = payload.text("last_assistant_message") if payload.event != "StopFailure" else None
    began = time.monotonic()
    while True:
        waited = time.monotonic() - began
        with hook.ledger() as ledger:
            ensure_started(ledger, hook)
            scan(ledger, hook.policy)
            if ledger.fault or _has_ended(_speakers(ledger, payload), answer, waited):
                return _end_turn(ledger, hook)
            if waited > ANSWER_DEADLINE:
                ledger.fail("transcript", "the last response never reached the transcript")
                return _end_turn(ledger, hook)
        time.sleep(_POLL)


def _speakers(ledger: Ledger, payload: Payload) -> list[Thread]:
    """Where the answer may stand. A command that forks hands in its subagent's, with no response of its own."""
    forked = not payload.agent_id and ledger.main_responses == ledger.responses_before_prompt
    threads = (thread for thread in ledger.threads.values() if thread.session == payload.session)
    return [thread for thread in threads if forked or thread.agent_id == payload.agent_id]


def _has_ended(threads: list[Thread], answer: str | None, waited: float) -> bool:
    """A transcript ends in an answer, and in this very text. Either will do, once nothing more can be due."""
    if not answer:
        return waited > _WRITE_LAG
    signs = [(thread.answered, thread.last_text in (answer_key(answer), thread.HANDED_BACK)) for thread in threads]
    return any(map(any if waited > _SETTLED else all, signs))


def _end_turn(ledger: Ledger, hook: Hook) -> Reply:
    if not hook.payload.agent_id:
        seal_installed(ledger, hook, "the client failed" if hook.payload.event == "StopFailure" else None)
    if ledger.fault and hook.policy.enforcing and not ledger.wrapped:
        return Reply.tell_user(f"{ledger.fault['verdict']}: {ledger.fault['reason']}")
    return Reply()


def on_session_end(hook: Hook) -> Reply:
    if hook.wrapper:
        return Reply()
    from guard.evidence.start import discard

    with hook.ledger() as ledger:
        if ledger.started_at:
            scan(ledger, hook.policy)
            seal_installed(ledger, hook, None if ledger.sealed else "the session ended before the turn did")
    discard(ledger)
    return Reply()
