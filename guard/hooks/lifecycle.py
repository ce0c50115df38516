"""Beginning and sealing runs under installed hooks, where a run is one prompt. Under `run`, these do nothing."""

from __future__ import annotations

import os

from guard.base.files import lock, read_bytes
from guard.client.variables import resolve_alias
from guard.evidence.artifacts import watch
from guard.evidence.scan import follow, require_evidence, scan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.ledger import Ledger
    from guard.hooks.context import Hook

# Holds the lock that it inherits for as long as the client lives, so that a session that dies is seen to be dead.
_KEEPER = 'cd /; while kill -0 "$0" && [ -d "$1" ]; do sleep 1 || exit; done'


def set_up(ledger: Ledger, hook: Hook) -> None:
    """A new ledger."""
    ledger.cwd = os.path.realpath(hook.options.flags.folder)
    _adopt_policy(ledger, hook)
    if hook.client_pid and hook.client_is_running:
        # /clear keeps the model that is in use, which need no longer be the flag's.
        model = None if hook.payload.text("source") == "clear" else _model_flag(hook.client_pid)
        ledger.asked = model and resolve_alias(model, os.environ)
        _start_keeper(ledger, hook.client_pid)


def _start_keeper(ledger: Ledger, pid: str) -> None:
    ledger.lock = ledger.run_id
    held = lock(f"{ledger.state.locks}/{ledger.lock}")
    os.set_inheritable(held, True)
    quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1, 2)]
    path = {"PATH": os.defpath + ":" + os.environ.get("PATH", "")}
    os.posix_spawn("/bin/sh", ["sh", "-c", _KEEPER, pid, ledger.folder], path, file_actions=quiet, setsid=True)
    os.close(held)


def _model_flag(pid: str) -> str | None:
    """2.1.251 tells no hook which model was asked for. Where there is a /proc, the client's command line does."""
    path = f"/proc/{pid}/cmdline"
    if not os.access(path, os.R_OK):
        return None
    from guard.client.command import Command

    return Command.of_client(os.fsdecode(read_bytes(path)).split("\0")).value("--model")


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

        require_evidence(ledger)
        seal(ledger, hook.policy, failure)


def end_installed_run(ledger: Ledger, hook: Hook) -> None:
    if not ledger.wrapped and ledger.started_at:
        scan(ledger, hook.policy)
        seal_installed(ledger, hook)
        ledger.flush()
        ledger.history_is_clean = ledger.history_is_clean and not ledger.fault
        ledger.next_run()
