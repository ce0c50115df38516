"""The options of a hook's command, which is where its policy comes from."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from guard.base.errors import UsageError
from guard.client.checkouts import outside_worktree
from guard.config.sources import PolicyFlags, build_policy
from guard.policy.rules import Policy
from guard.records.state import StateDir

PROBE_VARIABLE = "MODEL_FLOOR_PROBE"  # set by `doctor`: a state folder for the staged run, which watches no file
NOTIFY_VARIABLE = "MODEL_FLOOR_NOTIFY"  # the one setting that hooks read from a variable, since it is a secret

_FOR_USERS = ("config", "floor", "effort", "pipeline", "artifact", "mode", "state-dir")
_OPTIONS = (*_FOR_USERS, "run", "scope", "label", "observer")


class Options:
    def __init__(self, words: list[str], variables: Mapping[str, str], folder: str) -> None:
        self.values: dict[str, list[str]] = {name: [] for name in _OPTIONS}
        self.variables = variables
        # The hook's working folder follows the agent's `cd`. The project's does not.
        self.project = variables.get("CLAUDE_PROJECT_DIR") or folder
        self._folder = folder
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
        named = self.variables.get(PROBE_VARIABLE) or self.last("state-dir")
        return StateDir.locate(named and os.path.join(self._folder, os.path.expanduser(named)), self.variables)

    @property
    def flags(self) -> PolicyFlags:
        floors, artifacts, last = tuple(self.values["floor"]), tuple(self.values["artifact"]), self.last
        return PolicyFlags(
            self.project, last("config"), floors, last("pipeline"), artifacts, last("mode"), last("effort")
        )

    @property
    def policy_source(self) -> PolicyFlags:
        """The same for two scopes that name one policy, and for a session that leaves its worktree."""
        return replace(self.flags, folder="", config=outside_worktree(self.flags.file or ""))

    def policy(self) -> Policy:
        """The file is compared by content, so no edit is missed, whatever the clock says."""
        flags, variables = self.flags, self.variables
        return _policy(flags, flags.read_file(), variables.get(NOTIFY_VARIABLE), bool(variables.get(PROBE_VARIABLE)))


@lru_cache(maxsize=16)
def _policy(flags: PolicyFlags, content: bytes, notify: str | None, is_probe: bool) -> Policy:
    # A repository is recorded by `run` alone.
    policy = replace(build_policy(flags, content, variables=[]), git=False, commit=False)
    return replace(policy, artifacts=(), notify=None) if is_probe else replace(policy, notify=notify or policy.notify)
