"""Responses in a row by one maker, and the calls of theirs that the policy forbids."""

from array import array
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from guard.client.tools import has_effects
from guard.policy.rules import Maker, Policy


@dataclass
class Criteria:
    policy: Policy
    since: str  # a timestamp, or empty
    _forbidden: dict[tuple[str, Maker], bool] = field(default_factory=dict)

    def forbids(self, tool: str, maker: Maker) -> bool:
        if (known := self._forbidden.get((tool, maker))) is None:
            known = self._forbidden[tool, maker] = has_effects(tool) and bool(self.policy.refusal_of_call(tool, maker))
        return known


class Call(NamedTuple):
    tool: str
    file: str | None


class Stretch:
    def __init__(self, maker: Maker, timestamp: str, before: str | None, cause: str) -> None:
        self.maker, self.timestamp, self.before, self.cause = maker, timestamp, before, cause
        self.responses = array("q")  # each a hash, which its copies share
        self.places = array("q")  # where each begins
        self.calls: dict[Call, int] = {}  # how often each ran
        self._acted: set[int] = set()

    def add_call(self, call: Call, response_place: int) -> None:
        self.calls[call] = self.calls.get(call, 0) + 1
        self._acted.add(response_place)

    def set_aside(self, rewound: Container[int]) -> int:
        """Returns how many responses went. One whose forbidden call ran stays, since no rewind undoes that."""
        count = len(self.responses)
        if rewound:
            pairs = zip(self.responses, self.places, strict=True)
            self.responses = array("q", (key for key, place in pairs if place in self._acted or place not in rewound))
        del self.places, self._acted  # they would only take up memory
        return count - len(self.responses)
