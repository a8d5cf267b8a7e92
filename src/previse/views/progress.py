"""A progress bar, for work that has gone on for a second while someone is watching."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

_INSIDE = ContextVar("inside", default=False)


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Gives the function that counts one piece as done. Only the outermost bar is shown."""
    watched = not _INSIDE.get() and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    started, done, bars = time.monotonic(), 0, list[Any]()
    with ExitStack() as stack:
        stack.callback(_INSIDE.set, _INSIDE.get())
        _INSIDE.set(True)

        def advance() -> None:
            nonlocal done
            done += 1
            if watched and not bars and time.monotonic() - started > 1:
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                bars.extend([bar, bar.add_task(title, total=total)])
            if bars:
                bars[0].update(bars[1], completed=done)

        yield advance


@contextmanager
def working(title: str) -> Iterator[None]:
    """A spinner, for work of no known length."""
    with ExitStack() as stack:

        def show() -> None:
            from rich.console import Console

            stack.enter_context(Console(stderr=True).status(title))

        timer = threading.Timer(2.0, show)
        if sys.stderr.isatty():
            timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
