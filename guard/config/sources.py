"""Where a policy comes from: flags over variables over the file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from guard.base.errors import UsageError
from guard.base.files import reading
from guard.client.checkouts import outside_worktree
from guard.policy.rules import Policy
from guard.policy.validation import PolicyError, pipeline_name, validate

DEFAULT_FILE = "model-floor.toml"
_LARGEST_FILE = 1 << 20
_NOT_POLICY = tuple(f"MODEL_FLOOR_{name}" for name in ("CONFIG", "STATE_DIR", "RUN", "JOIN", "CLIENT", "PROBE"))


class NoPolicyError(UsageError):
    """Nothing at all was configured."""


@dataclass(frozen=True)
class PolicyFlags:
    """The policy options of a command line. Relative paths start at `folder`."""

    folder: str
    config: str | None = None
    floor: Sequence[str] = ()
    pipeline: str | None = None
    artifact: Sequence[str] = ()
    mode: str | None = None
    effort: str | None = None
    witness: str | None = None
    git: bool | None = None
    commit: bool | None = None
    retries: int | None = None
    retry_wait: float | None = None

    @property
    def file(self) -> str | None:
        return self.config and os.path.normpath(os.path.join(self.folder, os.path.expanduser(self.config)))

    @property
    def values(self) -> dict[str, Any]:
        """Those that were given, by the policy's keys."""
        given = {key: value for key, value in vars(self).items() if key not in ("folder", "config", "artifact")}
        given |= {key: given[key].lower() for key in ("mode", "effort", "witness") if given[key]}
        given["floor"] = [name.strip() for names in self.floor for name in names.split(",")]
        given["artifacts"] = list(self.artifact)
        return {key: value for key, value in given.items() if value not in (None, [])}

    def with_default_file(self) -> Self:
        """For commands only: a hook takes nothing from the environment or the working folder."""
        default = DEFAULT_FILE if os.path.lexists(os.path.join(self.folder, DEFAULT_FILE)) else None
        return replace(self, config=self.config or os.environ.get("MODEL_FLOOR_CONFIG") or default)

    def read_file(self) -> bytes:
        if not self.file:
            return b""
        try:
            with reading(self.file) as file:
                content = file.read(_LARGEST_FILE + 1)
        except OSError as error:
            raise UsageError(
                f"the policy file {self.file} can't be read: {error.strerror}. Create it, or correct --config."
            ) from None
        if len(content) > _LARGEST_FILE:
            raise UsageError(f"the policy file {self.file} is larger than 1 MiB. Is it the right file?")
        return content


def policy_variables() -> list[str]:
    names = (name for name, value in os.environ.items() if value and name.upper().startswith("MODEL_FLOOR_"))
    return [name for name in names if name not in _NOT_POLICY]


def load_policy(flags: PolicyFlags) -> Policy:
    """The policy of a command."""
    flags = flags.with_default_file()
    return build_policy(flags, flags.read_file(), policy_variables())


def policy_in_force(flags: PolicyFlags) -> Policy:
    """For a review, which can do without a floor: `floor` and `allow` may both be empty."""
    flags = flags.with_default_file()
    return _merged(flags, flags.read_file(), policy_variables())


def build_policy(flags: PolicyFlags, content: bytes, variables: list[str]) -> Policy:
    """`content` is the file's, and `variables` names those that count."""
    policy = _merged(flags, content, variables)
    if policy.floor or policy.allow:
        return policy
    if flags.file:
        raise UsageError(f'{flags.file} sets neither floor nor allow. Add a first line: floor = "claude-opus-5"')
    raise NoPolicyError(f"no floor is set. Pass --floor claude-opus-5, or set one in {DEFAULT_FILE} or with --config.")


def _merged(flags: PolicyFlags, content: bytes, variables: list[str]) -> Policy:
    origins = {name.lower().removeprefix("model_floor_").replace("__", "."): name for name in variables}
    home = os.path.dirname(flags.file) if flags.file else flags.folder
    values: dict[str, Any] = {"pipeline": pipeline_name(os.path.basename(outside_worktree(home))), "file": flags.file}
    try:
        if content or variables:  # flags alone need no parsing, and pydantic is slow to import
            from guard.config.schema import parse_settings

            values |= parse_settings(content, flags.file, variables)
        values |= flags.values
        origins |= {key: "--" + key.replace("artifacts", "artifact") for key in flags.values}
        root = flags.folder if "artifacts" in origins else home
        values["artifacts"] = [(root, os.path.expanduser(pattern)) for pattern in values.get("artifacts", [])]
        policy = Policy(**values)
        validate(policy)
    except PolicyError as error:
        origin = _origin(error.key, origins)
        raise UsageError(f"{origin}: {error.problem}" if origin else f"{flags.file}: {error}") from None
    return policy


def _origin(key: str, origins: dict[str, str]) -> str | None:
    """The flag or variable that sets this key, a table around it or a part of it."""
    path = key.lower().replace('"', "").split(".")[:2]  # an agent's entry is judged as a whole
    for setting, origin in origins.items():
        if all(ours == theirs for ours, theirs in zip(path, setting.split("."), strict=False)):
            return origin
    return None
