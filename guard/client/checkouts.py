"""Git checkouts, as the client finds them: by the files alone, without running git."""

from __future__ import annotations

import os

from guard.base.files import read_bytes


class Checkout:
    def __init__(self, top: str) -> None:
        self.top = top
        self.main = top  # for a worktree, the checkout that it was added to
        if os.path.isfile(top + "/.git") and os.access(top + "/.git", os.R_OK):
            named = os.fsdecode(read_bytes(top + "/.git")).removeprefix("gitdir:").strip()
            repository, worktrees, _ = os.path.realpath(os.path.join(top, named)).rpartition("/worktrees/")
            self.main = repository.removesuffix("/.git") if worktrees else top

    @classmethod
    def around(cls, folder: str) -> Checkout | None:
        top = os.path.realpath(folder)
        while not os.path.exists(top + "/.git"):
            if top == "/":
                return None
            top = os.path.dirname(top)
        return cls(top)
