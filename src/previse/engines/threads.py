"""Work on every core. Tasks are fixed beforehand, so results do not depend on the number of threads."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  The BLAS controller sees only libraries that are already loaded.
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

_worker = threading.local()


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("PREVISE_THREADS", 0)) or cores or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process id: a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(thread_count(), "previse", initializer=lambda: setattr(_worker, "inside", True))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """Hold BLAS to one thread, for work that brings its own."""
    return _blas().limit(limits=1, user_api="blas")


def in_parallel(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """The caller works too, so short tasks never wait for a thread to wake. The earliest task's error is raised."""
    if len(tasks) <= 1 or getattr(_worker, "inside", False):
        return [work(task) for task in tasks]
    settings, waiting = np.geterr(), deque(range(len(tasks)))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def take_turns() -> None:
        with np.errstate(**settings), suppress(IndexError):
            while not errors:
                number = waiting.popleft()
                try:
                    results[number] = work(tasks[number])
                except BaseException as error:
                    errors[number] = error

    helpers = [submit(take_turns) for _ in range(min(thread_count(), len(tasks)) - 1)]
    _worker.inside = True
    try:
        take_turns()
    finally:
        _worker.inside = False
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(tasks))]


def submit(work: Callable[..., Result], *arguments: Any) -> Future[Result]:
    return _pool(os.getpid()).submit(work, *arguments)


def chunks(count: int, size: int) -> list[slice]:
    """Slices of at most `size` that cover `count` items evenly."""
    pieces = -(-count // max(size, 1))
    return [slice(count * k // pieces, count * (k + 1) // pieces) for k in range(pieces)]
