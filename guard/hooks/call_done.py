"""PostToolUse: note what a file tool left, and end a parent whose subagent was halted, which ends only itself."""

from __future__ import annotations

import os

from guard.client.payloads import Reply, ToolUse
from guard.records.sidecar import sha256_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.hooks.context import Hook


def on_call_done(hook: Hook) -> Reply:
    use = ToolUse(hook.payload)
    with hook.ledger() as ledger:
        if use.path and (ledger.literals or ledger.globs):
            path = os.path.realpath(use.path)
            ledger.note("wrote", path=path, sha256=sha256_of(path), whole=use.tool == "Write")
        if ledger.fault and hook.policy.enforcing:
            from guard.hooks.lifecycle import seal_installed

            seal_installed(ledger, hook)
            return Reply.end_turn(f"halted: {ledger.fault['reason']}")
    return Reply()
