"""Evidence that is not a plain observed value."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

from previse.language.statements import Statement


class Revision(Statement):
    """ "My belief about this node is now this", to be carried to the rest by Bayes linear kinematics.

    A dict as `mean`, or `labels`, names some of a node's elements, and sets the order of `cov`. With `var`
    or `sd`, several elements are uncorrelated unless `corr` says otherwise. Under a tuple of names in the
    data, a revision is of those nodes jointly. A discrete node takes `probs`, by state: Jeffrey's rule.
    """

    mean: Any = None
    var: Any = None
    _: KW_ONLY
    sd: Any = None
    cov: Any = None
    corr: Any = None
    labels: Any = None
    probs: Any = None

    def __post_init__(self) -> None:
        self.require_one("mean", "probs")
        self.require_one("var", "sd", "cov", "probs")
        self.require_one("cov", "corr", optional=True)


class Likelihood(Statement):
    """Something was seen that has these relative chances under each state of a discrete node."""

    weights: Any
