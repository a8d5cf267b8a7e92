"""The base of everything that users construct by keyword: distributions, `Pairs` and evidence."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any, dataclass_transform

from previse.errors import ModelError, suggestion
from previse.language.expressions import freeze


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class _Stated(type):
    """Makes each class a frozen dataclass whose misuse is a ModelError, in a file or in Python."""

    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False)  # type: ignore[arg-type]
        signature = inspect.signature(cls.__init__)  # type: ignore[misc]
        cls.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        known = cls.__signature__.parameters
        for keyword in keywords:
            if keyword not in known:
                raise ModelError(f"{cls.__name__} has no keyword {keyword!r}. {suggestion(keyword, known)}")
        try:
            bound = cls.__signature__.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise ModelError(f"{cls.__name__}: {error}. It takes {', '.join(known)}.") from None
        for name, value in bound.items():
            if value is None and known[name].default is not None:
                raise ModelError(f"{cls.__name__} needs a value for {name}, not None.")
        return super().__call__(*freeze(arguments), **freeze(keywords))


class Statement(metaclass=_Stated):
    @property
    def stated(self) -> dict[str, Any]:
        """The arguments that were given, in the order of the signature."""
        known = type(self).__signature__.parameters
        return {name: getattr(self, name) for name in known if getattr(self, name) is not None}

    def present(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def require_one(self, *names: str, optional: bool = False) -> None:
        given = self.present(*names)
        if len(given) > 1 or not (given or optional):
            choices = ", ".join(f"{name}=" for name in names)
            found = f"has {' and '.join(f'{name}=' for name in given)}" if given else "has none"
            raise ModelError(f"{type(self).__name__} takes one of {choices}, but {found}.")

    def __repr__(self) -> str:
        from previse.language.writer import write_value

        return write_value(self, brief=True)
