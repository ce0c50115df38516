"""Which files a policy's `artifacts` name."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache

from guard.base.errors import UsageError
from guard.base.files import located
from guard.client.checkouts import Checkout
from guard.records.sidecar import SUFFIX, is_sidecar

Entry = tuple[str, str]  # a folder, and a path or pattern relative to it


def is_pattern(text: str) -> bool:
    return text.startswith("!") or bool(set("*?[{") & set(text))


class Artifacts:
    def __init__(self, entries: Iterable[Entry], state_folder: str) -> None:
        entries = list(entries)
        # A run must leave these in place, and they get its records even if it never writes them.
        self.literals = list(dict.fromkeys(located(os.path.join(*each)) for each in entries if not is_pattern(each[1])))
        self.patterns = [each for each in entries if is_pattern(each[1])]
        if self.patterns and all(text.startswith("!") for _, text in self.patterns):
            raise UsageError(f"{self.patterns[0][1]} only excludes. Add a pattern for it to exclude from, like '**'.")
        self._state = os.path.realpath(state_folder) + "/"
        self._worktrees: dict[str, Checkout] = {}

    def __bool__(self) -> bool:
        return bool(self.literals or self.patterns)

    @property
    def entries(self) -> list[Entry]:
        """All that is watched, with the same places in each worktree that the agent has worked in."""
        own = [*self.patterns, *map(os.path.split, self.literals)]
        return own + self._in_worktrees(own)

    def visit(self, folder: str) -> bool:
        """The agent works here. True if that adds a worktree."""
        checkout = Checkout.around(folder)
        if not checkout or checkout.top == checkout.main or checkout.top in self._worktrees:
            return False
        self._worktrees[checkout.top] = checkout
        return True

    def twins(self, literal: str) -> set[str]:
        """The same artifact in the agent's worktrees."""
        return {located(os.path.join(*place)) for place in self._in_worktrees([os.path.split(literal)])}

    def files(self) -> set[str]:
        """The literal artifacts, and the files that match now."""
        named = {located(os.path.join(*entry)) for entry in self.entries}  # a pattern too, for a name like `[slug].md`
        found = set(filter(os.path.isfile, named)) | _expand(self.entries)
        return set(filter(self._may_be_artifact, found)) | set(self.literals)

    def holds(self, path: str) -> bool:
        return self._may_be_artifact(path) and matches(self.entries, path)

    def unmatched(self, changed: Iterable[str]) -> list[str]:
        """The patterns, as typed, under which none of these files lies."""
        paths = list(changed)
        exclusions = [each for each in self.patterns if each[1].startswith("!")]

        def is_used(pattern: Entry) -> bool:
            entries = [pattern, *exclusions]
            entries += self._in_worktrees(entries)
            return any(matches(entries, path) for path in paths)

        return [pattern[1] for pattern in self.patterns if pattern not in exclusions and not is_used(pattern)]

    def _may_be_artifact(self, path: str) -> bool:
        return not (is_sidecar(path) or "/.git/" in path + "/" or path.startswith(self._state))

    def _in_worktrees(self, entries: list[Entry]) -> list[Entry]:
        homes = {root: Checkout.around(root) for root, _ in entries if self._worktrees}
        return [
            (worktree.top + os.path.realpath(root).removeprefix(home.top), pattern)
            for worktree in self._worktrees.values()
            for root, pattern in entries
            if (home := homes[root]) and home.main == worktree.main and home.top != worktree.top
        ]


class _Glob:
    """One alternative of a pattern. Links are followed only in the folders that it names before any wildcard."""

    def __init__(self, path: str, root: str, *, excludes: bool) -> None:
        from wcmatch import glob  # slow to import, and not every policy has a pattern

        parts = os.path.normpath(path).split("/")
        fixed = next((at for at, part in enumerate(parts) if set("*?[") & set(part)), len(parts) - 1)
        self.folder = os.path.realpath(os.path.join(root, "".join(part + "/" for part in parts[:fixed]))).rstrip("/")
        rest = "/".join(parts[fixed:])
        self.depth = float("inf") if "**" in parts[fixed:] else rest.count("/")
        self.names_hidden = any(part.startswith(".") for part in parts[fixed:])
        whole = f"{glob.escape(self.folder)}/{rest}"
        forms = [whole, whole + "/**"] if excludes else [whole]  # to exclude a folder is to exclude what it holds
        self.match = _compiled(tuple(forms), glob.GLOBSTAR | (glob.DOTGLOB if excludes else 0)).fullmatch


@cache
def _compiled(patterns: tuple[str, ...], flags: int) -> re.Pattern[str]:
    from wcmatch import glob

    return re.compile("|".join(glob.translate(patterns, flags=flags)[0]))


def matches(entries: list[Entry], path: str) -> bool:
    if any(located(os.path.join(*entry)) == path for entry in entries):
        return True
    wanted, excluded = _globs(entries)
    return any(each.match(path) for each in wanted) and not any(each.match(path) for each in excluded)


def _expand(entries: list[Entry]) -> set[str]:
    wanted, excluded = _globs(entries)
    found = (path for each in wanted for path in _walk(each, excluded) if each.match(path))
    return {path for path in found if not any(each.match(path) for each in excluded)}


def _walk(pattern: _Glob, excluded: list[_Glob]) -> Iterator[str]:
    """wcmatch's own search follows links at a `*`, and enters excluded folders."""
    for folder, subfolders, names in os.walk(pattern.folder + "/"):
        prefix = folder.rstrip("/") + "/"
        if prefix.count("/", len(pattern.folder) + 1) >= pattern.depth:
            subfolders.clear()
        subfolders[:] = [
            name
            for name in subfolders
            if name != ".git" and (pattern.names_hidden or name[0] != ".")
            if not any(each.match(f"{prefix}{name}/") for each in excluded)
        ]
        yield from (prefix + name for name in names)


def _globs(entries: list[Entry]) -> tuple[list[_Glob], list[_Glob]]:
    """Those that match, and those that exclude."""
    wanted: list[_Glob] = []
    excluded: list[_Glob] = []
    for root, text in entries:
        if is_pattern(text):
            (excluded if text.startswith("!") else wanted).extend(_alternatives(root, text))
    return wanted, excluded


def _alternatives(root: str, text: str) -> list[_Glob]:
    import bracex

    try:
        paths = bracex.expand(text.removeprefix("!"), keep_escapes=True)
    except bracex.ExpansionLimitException:
        raise UsageError(f"the pattern {text} has over 1,000 alternatives. Use a wildcard.") from None
    return [_Glob(path, root, excludes=text.startswith("!")) for path in paths]


def check_literal(path: str) -> None:
    if is_sidecar(path):
        raise UsageError(f"{path} is a sidecar, not an artifact. Name the file that it stands beside.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(
            f"the artifact {path} is not a regular file. For a folder's files, give a pattern: 'drafts/*'."
        )
    if os.path.islink(path + SUFFIX) or (os.path.exists(path + SUFFIX) and not os.path.isfile(path + SUFFIX)):
        raise UsageError(f"{path + SUFFIX} is not a regular file, so records can't be kept there. Move it away.")
    nearest = path + SUFFIX if os.path.exists(path + SUFFIX) else os.path.dirname(path)
    if os.path.exists(nearest) and not os.access(nearest, os.W_OK):
        raise UsageError(f"{path + SUFFIX} can't be written, so records can't be kept there. Check the permissions.")
