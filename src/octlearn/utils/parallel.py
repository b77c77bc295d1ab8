"""A parallel map that keeps the order of its inputs, in bounded memory."""

import itertools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_BACKGROUND_NICENESS = 10


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def lower_thread_priority() -> None:
    """Let the calling thread, and those it starts, yield to all others. Only Linux has a niceness per thread."""
    if sys.platform == "linux":
        os.nice(_BACKGROUND_NICENESS)


def map_in_parallel(function: Callable[[Item], Result], items: Iterable[Item], chunk_size: int = 8) -> Iterator[Result]:
    """Apply `function` to `items` in a thread pool, `chunk_size` items per task, and yield the results in order."""
    # Threads suffice, since the libraries release the GIL, and processes would need a __main__ guard.
    num_workers, remaining = min(count_cores(), 8), iter(items)
    pending: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(num_workers) as executor:
        while chunk := list(itertools.islice(remaining, chunk_size)):
            pending.append(executor.submit(lambda chunk: [function(item) for item in chunk], chunk))
            if len(pending) > 2 * num_workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
