"""Where a policy comes from: flags over variables over the file."""

from __future__ import annotations

import os

from guard.base.errors import UsageError
from guard.base.files import reading
from guard.client.checkouts import outside_worktree
from guard.policy.rules import Policy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

DEFAULT_FILE = "model-floor.toml"
_LARGEST_FILE = 1 << 20
_NOT_POLICY = ("MODEL_FLOOR_CONFIG", "MODEL_FLOOR_STATE_DIR", "MODEL_FLOOR_RUN", "MODEL_FLOOR_PROBE")


class NoPolicyError(UsageError):
    """Nothing at all was configured."""


class PolicyFlags:
    """The policy options of a command line. Relative paths start at `folder`."""

    def __init__(
        self,
        folder: str,
        config: str | None = None,
        floor: Sequence[str] = (),
        pipeline: str | None = None,
        artifact: Sequence[str] = (),
        mode: str | None = None,
    ) -> None:
        self.folder = folder
        self.config = os.path.normpath(os.path.join(folder, os.path.expanduser(config))) if config else None
        self.floor = [name.strip() for names in floor for name in names.split(",")]
        self.pipeline = pipeline
        self.artifact = list(artifact)
        self.mode = mode.lower() if mode else None

    def with_default_file(self) -> PolicyFlags:
        """For commands only: a hook takes nothing from the environment or the working folder."""
        default = DEFAULT_FILE if os.path.lexists(os.path.join(self.folder, DEFAULT_FILE)) else None
        config = self.config or os.environ.get("MODEL_FLOOR_CONFIG") or default
        return PolicyFlags(self.folder, config, self.floor, self.pipeline, self.artifact, self.mode)

    def read_file(self) -> bytes:
        if self.config is None:
            return b""
        try:
            with reading(self.config) as file:
                content = file.read(_LARGEST_FILE + 1)
        except OSError as error:
            raise UsageError(
                f"the policy file {self.config} can't be read: {error.strerror}. Create it, or correct --config."
            ) from None
        if len(content) > _LARGEST_FILE:
            raise UsageError(f"the policy file {self.config} is larger than 1 MiB. Is it the right file?")
        return content


def policy_variables() -> list[str]:
    names = (name for name, value in os.environ.items() if value and name.upper().startswith("MODEL_FLOOR_"))
    return [name for name in names if name not in _NOT_POLICY]


def load_policy(flags: PolicyFlags) -> Policy:
    """The policy of a command."""
    flags = flags.with_default_file()
    return build_policy(flags, flags.read_file(), policy_variables())


def build_policy(flags: PolicyFlags, content: bytes, variables: list[str]) -> Policy:
    from guard.policy.validation import PolicyError, pipeline_name, validate

    given = {"floor": flags.floor, "pipeline": flags.pipeline, "artifacts": flags.artifact, "mode": flags.mode}
    given = {key: value for key, value in given.items() if value not in (None, [])}
    origins = {name.lower().removeprefix("model_floor_").replace("__", "."): name for name in variables}
    home = os.path.dirname(flags.config) if flags.config else flags.folder
    values: dict[str, Any] = {"pipeline": pipeline_name(os.path.basename(outside_worktree(home))), "file": flags.config}
    try:
        if content or variables:  # flags alone need no parsing, and pydantic is slow to import
            from guard.config.schema import parse_settings

            values |= parse_settings(content, flags.config, variables)
        values |= given
        origins |= {key: "--" + key.removesuffix("s") for key in given}  # only now: the parser never saw a flag
        root = flags.folder if "artifacts" in origins else home
        values["artifacts"] = [(root, os.path.expanduser(pattern)) for pattern in values.get("artifacts", [])]
        policy = Policy(**values)
        validate(policy)
    except PolicyError as error:
        origin = _origin(error.key, origins)
        raise UsageError(f"{origin}: {error.problem}" if origin else f"{flags.config}: {error}") from None
    if policy.floor or policy.allow:
        return policy
    if flags.config:
        raise UsageError(f'{flags.config} sets neither floor nor allow. Add a first line: floor = "claude-opus-5"')
    raise NoPolicyError(f"no floor is set. Pass --floor claude-opus-5, or set one in {DEFAULT_FILE} or with --config.")


def _origin(key: str, origins: dict[str, str]) -> str | None:
    """The flag or variable that sets this key, a table around it or a part of it."""
    path = key.lower().replace('"', "").split(".")[:2]  # an agent's entry is judged as a whole
    for setting, origin in origins.items():
        if all(ours == theirs for ours, theirs in zip(path, setting.split("."), strict=False)):
            return origin
    return None
