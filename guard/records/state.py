"""The layout of the state folder. Only `journal/` and `locks/` are for other users to read."""

import os
from collections.abc import Mapping
from typing import Self

from guard.base.errors import UsageError, describe

# `StateDir.locate` for a shell, which must leave a trace when Python can't start.
SHELL_DEFAULT = '"${MODEL_FLOOR_STATE_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/model-floor}"'


class StateDir:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.journal = self.path + "/journal"
        self.locks = self.path + "/locks"
        self.active = self.path + "/active"
        self.halted = self.path + "/halted"
        self.spans = self.path + "/spans"
        self.withheld = self.path + "/withheld"

    @classmethod
    def locate(cls, flag: str | None, variables: Mapping[str, str] = os.environ) -> Self:
        named = flag or variables.get("MODEL_FLOOR_STATE_DIR")
        default = (variables.get("XDG_STATE_HOME") or "~/.local/state") + "/model-floor"
        return cls(os.path.expanduser(named or default))

    def create(self) -> None:
        """Make every folder, and fail now if one can't be written."""
        try:
            for folder in (self.journal, self.locks, self.active, self.halted, self.spans, self.withheld):
                os.makedirs(folder, 0o777 if folder in (self.journal, self.locks) else 0o700, exist_ok=True)
                if not os.access(folder, os.W_OK | os.X_OK):
                    raise PermissionError(13, "Permission denied", folder)
        except OSError as error:
            raise self.unwritable(error) from None

    def unwritable(self, error: OSError) -> UsageError:
        return UsageError(
            f"the state folder {self.path} can't be written ({describe(error)}). "
            "Fix that, or name another with --state-dir or MODEL_FLOOR_STATE_DIR."
        )
