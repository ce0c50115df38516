"""Work shared among forked processes. A standard pool takes as long to start as 100 MB takes to read."""

import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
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
    parent, (queue, filling) = os.getpid(), os.pipe()
    os.write(filling, bytes(range(len(batches))))
    os.close(filling)

    def share() -> Iterator[tuple[int, list[Result]]]:
        while parent in (os.getpid(), os.getppid()) and (number := os.read(queue, 1)):  # an orphan stops
            yield number[0], list(map(work, batches[number[0]]))

    children = []
    with suppress(OSError):  # if a fork fails, the processes that exist do all the work
        for _ in range(min(os.cpu_count() or 1, _MOST_PROCESSES, len(items)) - 1):
            # Each batch is pickled as soon as it is done, since bytes take less memory than its objects.
            children.append(_fork(lambda: [pickle.dumps(batch) for batch in share()]))
    done, latest = {}, -1
    for number, results in share():
        show_progress((number - latest) * step)
        done[number], latest = results, number
    os.close(queue)
    for child in children:
        done.update(map(pickle.loads, _collect(*child)))
    show_progress(len(items))
    return [result for number in range(len(batches)) for result in done[number]]


def _fork(task: Callable[[], list[bytes]]) -> tuple[int, BinaryIO]:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if our own parent ignores it, a child's exit status is lost
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        return child, open(reading, "rb")
    try:
        os.close(reading)
        with suppress(BrokenPipeError), open(writing, "wb") as pipe:
            pickle.dump(task(), pipe)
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
