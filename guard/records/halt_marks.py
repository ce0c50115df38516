"""Marks that keep a halted conversation halted until it is rewound. They go by line, so they hold for a fork too."""

import os
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from guard.base.codec import digest, dumps, loads
from guard.base.errors import EvidenceError
from guard.base.files import read_bytes, replace_file
from guard.policy.rules import Maker, Policy
from guard.records.state import StateDir


class Origin(msgspec.Struct, frozen=True):
    """The response of the main conversation that something descends from: where a rewind would cut."""

    number: int
    session: str
    uuid: str | None  # None if the response is in no transcript
    parent: str | None
    timestamp: str


class Rewind(msgspec.Struct):
    """Where a halted conversation must be cut, so that the next model never hands in the weak one's work."""

    origin: Origin | None  # the first response to drop; None if the fault descends from none, as in a forked command
    forgotten: list[str]  # calls that changed something, of which the next model would know nothing
    model: str | None  # the approved model to go on with, if one is known
    run_id: str


class HaltMark(msgspec.Struct):
    rewind: Rewind
    weak: list[tuple[str | None, str]]  # each agent type and model
    efforts: list[str | None] = []  # theirs, in the same order

    @property
    def makers(self) -> list[Maker]:
        efforts = self.efforts or [None] * len(self.weak)
        return [Maker(model, agent, effort) for (agent, model), effort in zip(self.weak, efforts, strict=False)]


class HaltMarks:
    """By the ID of a transcript's line, of a prompt or of a subagent."""

    def __init__(self, state: StateDir, config_folder: str) -> None:
        self._own = state.halted
        # A runner that keeps the client's folder may not keep the state folder.
        self._beside_transcripts = f"{config_folder}/model-floor/halted"

    def write(self, mark: HaltMark, keys: Iterable[str]) -> None:
        content, names = dumps(msgspec.to_builtins(mark)).encode(), list(map(digest, keys))
        for name in names:
            replace_file(f"{self._own}/{name}", content)
        with suppress(OSError):
            os.makedirs(self._beside_transcripts, 0o700, exist_ok=True)
            for name in names:
                replace_file(f"{self._beside_transcripts}/{name}", content)

    def pending(self, policies: list[Policy], keys: Iterable[str | None]) -> Rewind | None:
        """The halt under the last of these keys, unless the policy has come to admit its models."""
        folders = filter(os.path.isdir, (self._beside_transcripts, self._own))
        paths = {name: f"{folder}/{name}" for folder in folders for name in os.listdir(folder)}
        found = [paths[name] for name in map(digest, filter(None, keys)) if name in paths] if paths else []
        for path in reversed(found):
            try:
                mark = msgspec.convert(loads(read_bytes(path)), HaltMark)
            except ValueError:
                raise EvidenceError(
                    "the conversation was halted, and the note of where to rewind it is damaged"
                ) from None
            if any(policy.refusal_of_maker(maker) for policy in policies for maker in mark.makers):
                return mark.rewind
        return None
