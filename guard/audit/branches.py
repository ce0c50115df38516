"""Which lines of a conversation were rewound."""

from array import array
from collections.abc import Iterator

from guard.client.lines import Line


class Branches:
    """A line's place is its index. IDs are kept as hashes, since a long transcript has more than fit in memory."""

    def __init__(self) -> None:
        self._ids = array("q")
        self._parents: dict[int, int] = {}  # by place, where the parent is not the line before
        self._prompted: set[int] = set()  # those of them that lead to a prompt, and not to a response or a result

    def follow(self, lines: Iterator[Line | None]) -> Iterator[Line | None]:
        latest, jump, note = None, None, self._ids.append
        for line in lines:
            uuid = line and line.uuid
            if line and uuid:
                if line.parent_uuid != latest and line.parent_uuid:
                    jump = len(self._ids)
                    self._parents[jump] = hash(line.parent_uuid)
                if jump is not None and line.message:
                    if line.type == "user" and not line.has_results:
                        self._prompted.add(jump)
                    jump = None
                latest = uuid
            note(hash(uuid))
            yield line

    def rewound(self, last_response: int) -> set[int]:
        """The places that a prompt skipped, on the branch that leads to the last response.

        A line with no known parent, as after a compaction, goes on from the line before it.
        """
        skipped: set[int] = set()
        if not self._prompted:
            return skipped
        ids, width, reached = self._ids.tobytes(), self._ids.itemsize, last_response
        for place in reversed(self._parents):
            if place <= reached:
                parent = ids.rfind(array("q", [self._parents[place]]).tobytes(), 0, place * width) // width
                reached = parent if parent >= 0 else place - 1
                if place in self._prompted:
                    skipped.update(range(reached + 1, place))
        return skipped
