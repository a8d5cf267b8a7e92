"""The kinds of node. A class that is listed here can be named in a model file and is exported as `pv.Name`."""

from previse.language.distributions.continuous import StudentT
from previse.language.distributions.counts import Bernoulli, Binomial, NegativeBinomial, Poisson
from previse.language.distributions.discrete import Discrete, Factor, NoisyOr
from previse.language.distributions.lifetimes import Exponential, PiecewiseExponential, Weibull
from previse.language.distributions.second_order import Beliefs, Field, Flat, Groups, Normal, Pairs

__all__ = [
    "Beliefs",
    "Bernoulli",
    "Binomial",
    "Discrete",
    "Exponential",
    "Factor",
    "Field",
    "Flat",
    "Groups",
    "NegativeBinomial",
    "NoisyOr",
    "Normal",
    "Pairs",
    "PiecewiseExponential",
    "Poisson",
    "StudentT",
    "Weibull",
]
