"""The start of a run, and the housekeeping that comes with it."""

from __future__ import annotations

import os
import shutil
import time

from guard.base.clock import timestamp
from guard.base.codec import digest_value
from guard.base.files import lock
from guard.evidence import artifacts
from guard.evidence.lineage import KEPT
from guard.evidence.rivals import hand_over, ledgers_in
from guard.policy.rules import DAY
from guard.records.pruning import prune

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.evidence.ledger import Ledger
    from guard.policy.rules import Policy
    from guard.records.state import StateDir


def begin(ledger: Ledger, policy: Policy) -> None:
    prune(ledger.state, policy.pipeline, policy.keep)
    _tidy(ledger)
    for of_last_run in ("/rivals", KEPT):
        shutil.rmtree(ledger.folder + of_last_run, ignore_errors=True)
    ledger.started_at = timestamp()
    # The same policy has the same hash on every machine, so paths are left out.
    rules = vars(policy) | {"file": None, "artifacts": [pattern for _, pattern in policy.artifacts]}
    ledger.record(
        "start",
        policy_sha256=digest_value(rules),
        floor=[policy.recorded(name) for name in policy.floor],
        mode=policy.mode,
        expect_every_seconds=policy.expect_every,
        lock=ledger.lock,
    )
    ledger.flush()  # a run that ends from here on tells this one what it did
    artifacts.remember_start(ledger)


def discard(ledger: Ledger) -> None:
    """Remove the working files of a run that is over."""
    mutex = lock(ledger.state.active + "/.seal")
    try:
        if ledger.started_at and ledger.changed_since_seal:
            hand_over(ledger)
    except FileNotFoundError:
        pass  # another process removed it first
    finally:
        shutil.rmtree(ledger.folder, ignore_errors=True)
        os.close(mutex)
    if ledger.lock:
        _remove(f"{ledger.state.locks}/{ledger.lock}")


def _tidy(ledger: Ledger) -> None:
    state = ledger.state
    for other in ledgers_in(state.active):
        if other.folder != ledger.folder and (not other.is_alive if other.lock else _is_older(other.folder, 7 * DAY)):
            discard(other)
    _expire(state)


def _expire(state: StateDir) -> None:
    for folder, days in ((state.withheld, 30), (state.halted, 400), (state.policies, 30)):
        for name in os.listdir(folder):
            if _is_older(f"{folder}/{name}", days * DAY):
                _remove(f"{folder}/{name}")


def _is_older(path: str, seconds: float) -> bool:
    try:
        return os.path.getmtime(path) < time.time() - seconds
    except FileNotFoundError:
        return False


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass  # another process was quicker
