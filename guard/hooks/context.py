"""What one call of a hook has to work with: its flags, payload, policy and ledger."""

from __future__ import annotations

import os
import sys

from guard.base.codec import digest
from guard.base.errors import EvidenceError, UsageError
from guard.client.checkouts import outside_worktree
from guard.config.snapshot import current_policy, thaw
from guard.config.sources import PolicyFlags
from guard.evidence.ledger import Ledger
from guard.records.state import StateDir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.client.payloads import Payload
    from guard.policy.rules import Policy

RUN_VARIABLE = "MODEL_FLOOR_RUN"  # the ledger of the `run` around this client, for installed hooks to join
PROBE_VARIABLE = "MODEL_FLOOR_PROBE"  # a folder in which hooks only show that they were called
FROZEN_POLICY = "policy"

_OPTIONS = ("config", "floor", "pipeline", "artifact", "mode", "state-dir", "run", "scope", "label")


class Options:
    """Read by hand, as importing a parser would take longer than the rest of the hook."""

    def __init__(self, words: list[str]) -> None:
        self.values: dict[str, list[str]] = {name: [] for name in _OPTIONS}
        remaining = iter(words)
        for word in remaining:
            flag, equals, inline = word.partition("=")
            value = inline if equals else next(remaining, None)
            if not flag.startswith("--") or flag[2:] not in self.values or value is None:
                raise UsageError(f"hook: {flag} is not an option, or lacks its value. See `model-floor hook --help`.")
            self.values[flag[2:]].append(value)

    def last(self, name: str) -> str | None:
        return self.values[name][-1] if self.values[name] else None

    @property
    def state(self) -> StateDir:
        return StateDir.locate(self.last("state-dir"))

    @property
    def flags(self) -> PolicyFlags:
        # The hook's working folder follows the agent's `cd`. The project's does not.
        folder = os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd()
        values, last = self.values, self.last
        return PolicyFlags(folder, last("config"), values["floor"], last("pipeline"), values["artifact"], last("mode"))

    def load_policy(self) -> Policy:
        if run := self.last("run"):
            return thaw(f"{self.state.active}/{run}/{FROZEN_POLICY}")[1]
        return current_policy(self.flags, self.state)


class Hook:
    def __init__(self, options: Options, payload: Payload, policy: Policy) -> None:
        self.options = options
        self.payload = payload
        self.policy = policy
        # With hooks in two scopes, or installed under `run`, each command is called for the same event.
        self.identity = digest(repr(sys.argv[1:]))[:8]
        self.client_pid = os.environ.get("CLAUDE_PID")
        run = options.last("run")
        self.host = None if run else self._find_host()
        self.wrapper = f"{options.state.active}/{run}" if run else self.host

    @property
    def client_is_running(self) -> bool:
        """False too if the client did not say which process it is."""
        try:
            os.kill(int(self.client_pid or ""), 0)
        except (OSError, ValueError, OverflowError):
            return False
        return True

    def _find_host(self) -> str | None:
        """Not a `run` that is only further up: a client started from the agent's shell inherits the variable."""
        folder = os.environ.get(RUN_VARIABLE)
        if not folder or not os.path.exists(folder + "/state"):
            return None
        return folder if Ledger.peek(folder).client_pid in (None, self.client_pid) else None

    def ledger(self) -> Ledger:
        """Locked, for a `with` block."""
        return self._join(self.wrapper) if self.wrapper else self._open_own()

    def _join(self, folder: str) -> Ledger:
        if not Ledger.peek(folder).is_alive:
            raise EvidenceError("the `model-floor run` that started this client has died")
        ledger = Ledger.open(folder)
        if self.host:
            try:
                self.options.state.create()
            except UsageError:
                pass  # only the snapshot of its policy would go there
        else:
            ledger.client_pid = self.client_pid
        return ledger

    def _open_own(self) -> Ledger:
        flags, state = self.options.flags, self.options.state
        # A session that leaves its worktree finds the project's policy under another path.
        source = (outside_worktree(flags.config or ""), flags.floor, flags.pipeline, flags.artifact, flags.mode)
        ledger = Ledger.open(
            f"{state.active}/{digest(repr((self.payload.session, self.client_pid, source)))[:32]}", state
        )
        ledger.enforcing = self.policy.enforcing
        if ledger.is_new:
            from guard.hooks.lifecycle import set_up

            set_up(ledger, self)
        return ledger
