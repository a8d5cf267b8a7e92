"""Every refusal, and the means to report several at once."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class PreviseError(Exception):
    """A refusal that names the place, the cause and the remedy."""

    #: Each separate fault, when one error reports several.
    problems: tuple[PreviseError, ...] = ()


class ModelError(PreviseError):
    """The model is not well formed."""


class DataError(PreviseError):
    """The data do not fit the model."""


class IncoherentError(PreviseError):
    """No beliefs with the stated moments exist."""


class ImpossibleEvidenceError(PreviseError):
    """The model gives what was observed no chance at all."""


class UnidentifiedError(PreviseError):
    """Neither the prior nor the data determine the quantity that was asked for."""


class TooLargeError(PreviseError):
    """The job is past a stated limit of size or nesting."""


class ConvergenceError(PreviseError):
    """No method reached an answer that can be trusted."""


def raise_all(errors: Sequence[PreviseError]) -> None:
    """Raise the errors, if there are any, as one error of the first one's kind."""
    distinct = {str(each): each for error in errors for each in error.problems or (error,)}
    if len(distinct) == 1:
        raise next(iter(distinct.values()))
    if distinct:
        combined = type(errors[0])("\n".join(distinct))
        combined.problems = tuple(distinct.values())
        raise combined


@contextmanager
def collecting(errors: list[PreviseError], place: str = "") -> Iterator[None]:
    """Add any refusal to `errors`, prefixed with its place, and carry on."""
    try:
        yield
    except PreviseError as error:
        errors.extend(type(each)(f"{place}: {each}") if place else each for each in error.problems or (error,))


@contextmanager
def located(place: str) -> Iterator[None]:
    """Prefix any refusal with the place where it arose."""
    errors: list[PreviseError] = []
    with collecting(errors, place):
        yield
    raise_all(errors)


def nearest(name: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known name that `name` most likely misspells."""
    by_case = {each.casefold(): each for each in known}
    close = difflib.get_close_matches(name.casefold(), by_case, n=1, cutoff=cutoff)
    return by_case[close[0]] if close else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known name, or else the first few."""
    names = list(known)
    close = nearest(name, names)
    if close is not None:
        return f"Did you mean {close!r}?"
    return f"Choose from {listing(names)}." if names else ""


def listing(items: Sequence[object], most: int = 8) -> str:
    """The first few items, separated by commas."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def extra(module: str, name: str) -> Any:
    """A library that only one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise PreviseError(
            f'this needs {module.partition(".")[0]}. In a clone of Previse, run: pip install ".[{name}]"'
        ) from None
