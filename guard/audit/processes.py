"""Work shared among forked processes. A standard pool takes as long to start as 100 MB takes to read."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, TypeVar

from guard.base.errors import EvidenceError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_PROCESSES = 6
_MOST_BATCHES = 256  # so that one byte numbers each


def map_in_processes(
    work: Callable[[Item], Result], items: Sequence[Item], show_progress: Callable[[int], None]
) -> list[Result]:
    """Each process, this one too, takes the next batch. `show_progress` is told how many more items are taken."""
    step = len(items) // _MOST_BATCHES + 1
    batches = [items[start : start + step] for start in range(0, len(items), step)]
    queue, filling = os.pipe()
    os.write(filling, bytes(range(len(batches))))
    os.close(filling)

    def share() -> Iterator[tuple[int, list[Result]]]:
        while number := os.read(queue, 1):
            yield number[0], list(map(work, batches[number[0]]))

    processes = min(os.cpu_count() or 1, _MOST_PROCESSES, len(items))
    children = [_fork(map(pickle.dumps, share())) for _ in range(processes - 1)]
    done, latest = {}, -1
    for number, results in share():
        show_progress((number - latest) * step)
        done[number], latest = results, number
    os.close(queue)
    for child in children:
        done.update(map(pickle.loads, _collect(*child)))
    return [result for number in range(len(batches)) for result in done[number]]


def _fork(pickles: Iterator[bytes]) -> tuple[int, BinaryIO]:
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        return child, open(reading, "rb")
    try:
        os.close(reading)
        with open(writing, "wb") as pipe:
            pickle.dump(list(pickles), pipe)
        os._exit(0)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)


def _collect(child: int, pipe: BinaryIO) -> list[bytes]:
    with pipe:
        data = pipe.read()
    if os.waitpid(child, 0)[1]:
        raise EvidenceError("a process that was reading transcripts ended early, so the audit is not complete")
    return list(pickle.loads(data))
