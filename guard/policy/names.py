"""Model names, read by their grammar: `[route/]...[vendor.][claude-]family-version[-suffix]...[[1m]]`.

A name that is not understood in full gives None.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

RANK = {"haiku": 0, "sonnet": 1, "opus": 2, "fable": 3, "mythos": 3}
NO_EFFORT = "none"
EFFORTS = (NO_EFFORT, "low", "medium", "high", "xhigh", "max")  # least first

_LONGEST_NAME = 2048  # Bedrock's limit for an ARN
_HIGHEST_NUMBER = 19  # "opus-45" is shorthand for 4.5, never version 45
_VENDORS = ("anthropic.", "anthropic--", "anthropic-", "anthropic:", "databricks-", "system.ai.")
_TRANSPARENT_ARNS = ("foundation-model", "inference-profile")
# Owners choose the names under these, so one that looks like a model proves nothing.
_OPAQUE_ROUTES = ("application-inference-profile", "provisioned-model", "custom-model", "imported-model", "router")
# Suffixes that choose a setting or a snapshot of the same model.
_SETTINGS = frozenset(("fast", "think", "thinking", "1m", *EFFORTS[1:]))
_SAME_MODEL = _SETTINGS | {"latest", "default", "preview", "beta"}


@dataclass(frozen=True)
class Model:
    """A family and, if the name gives one, a version. As a floor, it is the least that will do."""

    family: str
    version: tuple[int, int] | None

    @property
    def canonical(self) -> str:
        if self.version is None:
            return f"claude-{self.family}"
        major, minor = self.version
        return f"claude-{self.family}-{major}" + (f"-{minor}" if minor else "")

    def meets(self, floor: Model) -> bool:
        recent_enough = floor.version is None or (self.version is not None and self.version >= floor.version)
        return recent_enough and self.family_meets(floor)

    def family_meets(self, floor: Model) -> bool:
        return RANK[self.family] >= RANK[floor.family]

    def is_covered_by(self, entry: Model) -> bool:
        """Whether an `allow` or `deny` entry names this model. One with no version names its whole family."""
        return self.family == entry.family and entry.version in (None, self.version)

    def may_be(self, other: Model) -> bool:
        return self.is_covered_by(other) or other.is_covered_by(self)


def plain(name: str) -> str:
    """Without letter case and the client's context-size mark."""
    return name.lower().removesuffix("[1m]")


@lru_cache(maxsize=1024)
def parse(name: str) -> Model | None:
    if len(name) > _LONGEST_NAME or not name.isascii():
        return None
    *route, last = plain(name).split("/")
    if not all(map(_is_route, route)):
        return None
    bare = _without_vendor(last)
    if bare.startswith("claude-"):
        return _parse_words(bare.removeprefix("claude-"))
    # "opus" and "opus-4-5" are the client's shorthand. Behind a route they could be anyone's alias.
    return None if route or bare != last else _parse_words(bare)


def setting_in(name: str) -> str | None:
    """A suffix like `-xhigh` or `[1m]`, which says how the model is run and not which model it is."""
    words = re.split(r"[-:@.\[\]]", name.lower().rpartition("/")[2])
    return next((word for word in words if word in _SETTINGS), None) if parse(name) else None


def anonymous(name: str) -> str:
    """The name without an account ID or a path, and no more readable than it was."""
    if name.lower().startswith(("/", "projects/", "accounts/")):
        name = ("" if parse(name) else ".../") + name.rpartition("/")[2]
    return ":".join("" if len(part) == 12 and part.isdigit() else part for part in name[:_LONGEST_NAME].split(":"))


def _is_route(part: str) -> bool:
    if part.startswith("arn:"):
        fields = part.split(":")
        return len(fields) == 6 and fields[2] == "bedrock" and fields[5] in _TRANSPARENT_ARNS
    words = part.removeprefix("~").replace("_", "-").replace(".", "-").split("-")
    return all(word.isalnum() and word not in RANK for word in words) and part not in _OPAQUE_ROUTES


def _without_vendor(name: str) -> str:
    region, found, rest = name.partition(".anthropic.")
    if found and _is_route(region):
        return rest
    return next((name.removeprefix(vendor) for vendor in _VENDORS if name.startswith(vendor)), name)


def _parse_words(name: str) -> Model | None:
    head, *tags = name.replace("@", ":").split(":")
    words = head.replace(".", "-").split("-")
    numbers = _take_version(words)  # the old order: claude-3-5-sonnet
    if not words or words[0] not in RANK:
        return None
    family = words.pop(0)
    numbers = numbers or _take_version(words)
    if tags and words and _is_revision(words[-1]) and _is_number(tags[0]):  # Bedrock's -v1:0 and -v1:0:200k
        tags = [tag for tag in tags[1:] if not (tag.endswith("k") and tag[:-1].isdigit())]
    if not all(word in _SAME_MODEL or _is_date(word) or _is_revision(word) for word in words + tags):
        return None
    return Model(family, (numbers[0], numbers[1] if len(numbers) > 1 else 0) if numbers else None)


def _take_version(words: list[str]) -> list[int]:
    numbers: list[int] = []
    while words and len(numbers) < 2 and _is_number(words[0]):
        numbers.append(int(words.pop(0)))
    return numbers


def _is_number(word: str) -> bool:
    return word.isdigit() and word == str(int(word)) and int(word) <= _HIGHEST_NUMBER


def _is_date(word: str) -> bool:
    return len(word) == 8 and word.isdigit() and word.startswith("20")


def _is_revision(word: str) -> bool:
    return word.startswith("v") and _is_number(word[1:])
