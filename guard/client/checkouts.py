"""Git checkouts, as the client finds them: by the files alone, without running git."""

import os
from typing import Self

from guard.base.files import read_bytes

CLIENT_WORKTREES = "/.claude/worktrees/"


def outside_worktree(path: str) -> str:
    """The same place in the project itself, for a path in one of the client's own worktrees."""
    project, found, rest = path.partition(CLIENT_WORKTREES)
    return "/".join([project, *rest.split("/")[1:]]) if found else path


class Checkout:
    def __init__(self, top: str) -> None:
        self.top = top
        self.main = top  # for a worktree, the checkout that it was added to
        if os.path.isfile(top + "/.git") and os.access(top + "/.git", os.R_OK):
            named = os.fsdecode(read_bytes(top + "/.git")).removeprefix("gitdir:").strip()
            repository, worktrees, name = os.path.realpath(os.path.join(top, named)).rpartition("/worktrees/")
            if worktrees and "/" not in name:  # else it is a submodule
                self.main = repository.removesuffix("/.git")

    @classmethod
    def around(cls, folder: str) -> Self | None:
        top = os.path.realpath(folder)
        while not os.path.exists(top + "/.git"):
            if top == "/":
                return None
            top = os.path.dirname(top)
        return cls(top)
