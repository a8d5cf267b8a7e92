"""Axes in space: unit vectors for which v and −v mean the same."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

from previse.language.distributions.base import Outcome


class Direction(Outcome):
    """An axis that is equally likely to lie any way. Its last plate is x, y and z."""


class Watson(Direction):
    """An axis v with density in proportion to exp(concentration·(v·axis)²).

    With `other`, it is a mixture: about `axis` with the chance `share`, and about `other` if not.
    """

    axis: Any
    concentration: Any
    _: KW_ONLY
    other: Any = None
    share: Any = None
