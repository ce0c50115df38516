"""Responses in a row by one maker, and the calls of theirs that the policy forbids."""

from functools import cache

from msgspec import Struct

from guard.client.tools import has_effects
from guard.policy.rules import Maker, Policy

Call = tuple[str, str | None]  # the tool, and the file that it writes


class Criteria:
    def __init__(self, policy: Policy, since: str) -> None:
        self.policy = policy
        self.since = since  # a timestamp, or empty
        self.forbids = cache(lambda tool, maker: has_effects(tool) and bool(policy.refusal_of_call(tool, maker)))


class Stretch(Struct):
    maker: Maker
    timestamp: str
    before: str | None
    cause: str
    responses: list[int] = []  # each a hash, which its copies share
    calls: dict[Call, int] = {}  # how often each ran
    places: list[int] = []  # where each response begins
    acted: list[int] = []  # the places of those whose forbidden call ran

    def add_call(self, call: Call, response_place: int) -> None:
        self.calls[call] = self.calls.get(call, 0) + 1
        self.acted.append(response_place)

    def set_aside(self, rewound: set[int]) -> int:
        """Returns how many responses went. One whose forbidden call ran stays, since no rewind undoes that."""
        count = len(self.responses)
        if rewound:
            acted, pairs = set(self.acted), zip(self.responses, self.places, strict=True)
            self.responses = [key for key, place in pairs if place in acted or place not in rewound]
        self.places.clear()  # they would only take up memory
        self.acted.clear()
        return count - len(self.responses)
