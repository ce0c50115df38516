"""The files that a policy names, and what they hold."""

from __future__ import annotations

import marshal
import os

from guard.base.codec import digest
from guard.base.errors import UsageError
from guard.base.files import read_bytes, replace_file
from guard.client.checkouts import Checkout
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


def watched(ledger: Ledger) -> set[str]:
    """The literal artifacts, and the files that the globs match now."""
    matches: set[str] = set()
    for root, pattern in [*ledger.globs, *_in_worktrees(ledger)]:
        import glob  # slow to import, and not every policy has a glob

        # The pattern itself too, for a name like `[slug].md`.
        for match in [pattern, *glob.iglob(pattern, root_dir=root, recursive=True)]:
            path = os.path.join(root, match)
            if os.path.isfile(path) and not is_sidecar(path) and ".git" not in match.split("/"):
                matches.add(located(path))
    state = os.path.realpath(ledger.state_path) + "/"
    return {path for path in matches if not path.startswith(state)} | set(ledger.literals)


def _in_worktrees(ledger: Ledger) -> Iterator[tuple[str, str]]:
    """The artifacts' places in each worktree that the agent has worked in. None of them has to exist."""
    for worktree in map(Checkout, ledger.worktrees):
        for root, pattern in [*ledger.globs, *map(os.path.split, ledger.literals)]:
            home = Checkout.around(root)
            if home and home.main == worktree.main and home.top != worktree.top:
                yield worktree.top + os.path.realpath(root).removeprefix(home.top), pattern


def visit(ledger: Ledger, folder: str) -> None:
    """The client makes worktrees in mid-run. What it checks out there is no work of the run's."""
    ledger.visited.add(folder)
    checkout = Checkout.around(folder)
    if not checkout or checkout.top == checkout.main or checkout.top in ledger.worktrees:
        return
    ledger.worktrees.add(checkout.top)
    if ledger.started_at:
        known = at_start(ledger)
        found = {path: facts for path, facts in look(ledger, known).items() if path.startswith(checkout.top + "/")}
        _remember(ledger, found | known)


def look(ledger: Ledger, known: Snapshot) -> Snapshot:
    """A file is hashed again only if it may have changed. Its ctime shows that, and no tool can set it back."""
    snapshot = {}
    for path in watched(ledger):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            signature = _signature(path)
            unchanged = path in known and known[path][0] == signature and path not in ledger.literals
            snapshot[path] = known[path] if unchanged else (signature, sha256_of(path))
    return snapshot


def contents(ledger: Ledger) -> str:
    """Changes whenever an artifact does."""
    return digest(repr([(path, _signature(path)) for path in sorted(watched(ledger)) if os.path.isfile(path)]))


def _signature(path: str) -> tuple[int, ...]:
    facts = os.stat(path)
    return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def at_start(ledger: Ledger) -> Snapshot:
    path = ledger.folder + "/before"
    snapshot: Snapshot = marshal.loads(read_bytes(path)) if os.path.exists(path) else {}
    return snapshot


def remember_start(ledger: Ledger) -> None:
    _remember(ledger, look(ledger, at_start(ledger)))


def _remember(ledger: Ledger, snapshot: Snapshot) -> None:
    replace_file(ledger.folder + "/before", marshal.dumps(snapshot))
