"""Work on every core. Tasks are fixed beforehand, so results do not depend on the number of threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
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
    if len(tasks) <= 1 or getattr(_worker, "inside", False):
        return [work(task) for task in tasks]
    settings = np.geterr()

    def as_caller(task: Task) -> Result:
        with np.errstate(**settings):
            return work(task)

    return list(_pool(os.getpid()).map(as_caller, tasks))


def submit(work: Callable[..., Result], *arguments: Any) -> Future[Result]:
    return _pool(os.getpid()).submit(work, *arguments)


def chunks(count: int, size: int) -> list[slice]:
    """Slices of at most `size` that cover `count` items evenly."""
    pieces = -(-count // max(size, 1))
    return [slice(count * k // pieces, count * (k + 1) // pieces) for k in range(pieces)]
