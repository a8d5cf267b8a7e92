"""Pieces of work on threads or on a Dask cluster, a few at a time, with a bar that shows only on a terminal."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from previse.engines.threads import submit, thread_count
from previse.views.progress import progress


def in_order(
    work: Callable[..., Any], tasks: Iterable[tuple[Any, ...]], count: int, client: Any, threaded: bool = True
) -> Iterator[Any]:
    """Results in the tasks' order. Only a few tasks are made ahead, so memory stays bounded."""
    ahead = 2 * thread_count() if client is None else 4 * max(1, sum(client.nthreads().values()))
    waiting: deque[Any] = deque()
    with progress("Updating", count) as advance:
        try:
            for task in tasks:
                if client is None and not (threaded and count > 1):
                    yield work(*task)
                    advance()
                    continue
                waiting.append(submit(work, *task) if client is None else client.submit(work, *task, pure=False))
                if len(waiting) >= ahead:
                    yield waiting.popleft().result()
                    advance()
            while waiting:
                yield waiting.popleft().result()
                advance()
        finally:
            for each in waiting:
                each.cancel()
