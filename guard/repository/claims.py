"""Each hash claims one line: in its own file or, if that path is gone, in another."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TypeVar

from guard.repository.lines import Line

Owner = TypeVar("Owner")


def assign(
    lines: Sequence[Line],
    claims: Iterable[tuple[str, str, Owner]],
    is_gone: Callable[[str], bool],
    may_claim: Callable[[Owner, Line], bool] = lambda _owner, _line: True,
) -> list[Owner | None]:
    """The owner of each line. A claim is a path, a key and its owner, and the first that fits is taken."""
    wanted = {line.key for line in lines}
    unused: dict[tuple[str | None, str], deque[Owner]] = defaultdict(deque)
    for path, key, owner in claims:
        if key in wanted:
            unused[path, key].append(owner)

    def take(path: str | None, line: Line) -> Owner | None:
        owners = unused.get((path, line.key), deque())
        for position, owner in enumerate(owners):
            if may_claim(owner, line):
                del owners[position]
                return owner
        return None

    found = [take(line.path, line) or take(line.former_path, line) for line in lines]
    if all(found):
        return found
    is_gone = cache(is_gone)
    for (home, key), owners in list(unused.items()):
        if owners and home and is_gone(home):
            unused[None, key] += owners
    return [owner or take(None, line) for line, owner in zip(lines, found, strict=True)]
