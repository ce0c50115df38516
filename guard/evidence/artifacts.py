"""The files that a policy names, and what they hold."""

from __future__ import annotations

import marshal
import os
import stat

from guard.base.clock import timestamp
from guard.base.codec import digest
from guard.base.errors import UsageError
from guard.base.files import read_bytes, replace_file
from guard.client.checkouts import CLIENT_WORKTREES, Checkout
from guard.evidence.lineage import keep_tainted_sidecars
from guard.records.sidecar import SUFFIX, is_sidecar, sha256_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from guard.evidence.ledger import Ledger
    from guard.policy.rules import Policy

    # By path: what `stat` says, and the SHA-256.
    Snapshot = dict[str, tuple[tuple[int, ...], str | None]]


def located(path: str) -> str:
    """One spelling for each place. A link keeps its own name, so that its sidecar stands beside it."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)


def is_glob(pattern: str) -> bool:
    return bool(set("*?[") & set(pattern))


def watch(ledger: Ledger, policy: Policy) -> None:
    ledger.globs = [(root, pattern) for root, pattern in policy.artifacts if is_glob(pattern)]
    paths = [located(os.path.join(*artifact)) for artifact in policy.artifacts if artifact not in ledger.globs]
    ledger.literals = list(dict.fromkeys(paths))


def check_literal(path: str) -> None:
    if is_sidecar(path):
        raise UsageError(f"{path} is a sidecar, not an artifact. Name the file that it stands beside.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"the artifact {path} is not a regular file. For a folder's files, give a glob: 'drafts/*'.")
    if os.path.islink(path + SUFFIX) or (os.path.exists(path + SUFFIX) and not os.path.isfile(path + SUFFIX)):
        raise UsageError(f"{path + SUFFIX} is not a regular file, so records can't be kept there. Move it away.")
    nearest = path + SUFFIX if os.path.exists(path + SUFFIX) else os.path.dirname(path)
    if os.path.exists(nearest) and not os.access(nearest, os.W_OK):
        raise UsageError(f"{path + SUFFIX} can't be written, so records can't be kept there. Check the permissions.")


def watched(ledger: Ledger) -> set[str]:
    """The literal artifacts, and the files that the globs match now."""
    matches: set[str] = set()
    elsewhere = _in_worktrees(ledger, [*ledger.globs, *map(os.path.split, ledger.literals)])
    for root, pattern in [*ledger.globs, *elsewhere]:
        import glob  # slow to import, and not every policy has a glob

        # The pattern itself too, for a name like `[slug].md`.
        for match in [pattern, *glob.iglob(pattern, root_dir=root, recursive=True)]:
            path = os.path.join(root, match)
            if os.path.isfile(path) and not is_sidecar(path) and ".git" not in match.split("/"):
                matches.add(located(path))
    state = os.path.realpath(ledger.state_path) + "/"
    return {path for path in matches if not path.startswith(state)} | set(ledger.literals)


def _in_worktrees(ledger: Ledger, artifacts: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Their places in each worktree that the agent has worked in."""
    for worktree in map(Checkout, ledger.worktrees):
        for root, pattern in artifacts:
            home = Checkout.around(root)
            if home and home.main == worktree.main and home.top != worktree.top:
                yield worktree.top + os.path.realpath(root).removeprefix(home.top), pattern


def twins(ledger: Ledger, literal: str) -> set[str]:
    """The same artifact in the agent's worktrees."""
    return {located(os.path.join(*place)) for place in _in_worktrees(ledger, [os.path.split(literal)])}


def visit(ledger: Ledger, folder: str) -> None:
    """The agent has moved. In a worktree, what it has not yet been able to change is no work of the run's."""
    ledger.last_folder = folder
    checkout = Checkout.around(folder)
    if not checkout or checkout.top == checkout.main:
        return
    made = timestamp(os.path.getmtime(checkout.top + "/.git"))
    if ledger.worktrees.get(checkout.top) == made:
        return
    # One that the client has just made holds only what git checked out. In any other, a shell may have been at work.
    fresh = CLIENT_WORKTREES in checkout.top and made >= (ledger.started_at or "")
    known = set() if fresh else watched(ledger) | set(at_start(ledger))
    ledger.worktrees[checkout.top] = made
    if ledger.started_at:
        now = look(ledger, at_start(ledger))
        found = {path: now[path] for path in now.keys() - known if path.startswith(checkout.top + "/")}
        _remember(ledger, at_start(ledger) | found)


def look(ledger: Ledger, known: Snapshot) -> Snapshot:
    """A file is hashed again only if it may have changed. Its ctime shows that, and no tool can set it back."""
    snapshot = {}
    for path in watched(ledger):
        if (signature := _signature(path)) and os.access(path, os.R_OK):
            unchanged = path in known and known[path][0] == signature and path not in ledger.literals
            snapshot[path] = known[path] if unchanged else (signature, sha256_of(path))
    return snapshot


def contents(ledger: Ledger) -> str:
    """Changes whenever an artifact does."""
    return digest(repr([(path, _signature(path)) for path in sorted(watched(ledger))]))


def _signature(path: str) -> tuple[int, ...]:
    """Empty for anything but a regular file."""
    try:
        facts = os.stat(path)
    except OSError:
        return ()
    return (facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns) if stat.S_ISREG(facts.st_mode) else ()


def at_start(ledger: Ledger) -> Snapshot:
    path = ledger.folder + "/before"
    snapshot: Snapshot = marshal.loads(read_bytes(path)) if os.path.exists(path) else {}
    return snapshot


def remember_start(ledger: Ledger) -> None:
    _remember(ledger, look(ledger, at_start(ledger)))


def _remember(ledger: Ledger, snapshot: Snapshot) -> None:
    keep_tainted_sidecars(ledger, snapshot)
    replace_file(ledger.folder + "/before", marshal.dumps(snapshot))
