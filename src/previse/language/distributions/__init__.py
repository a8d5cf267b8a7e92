"""The kinds of node. A class that is listed here can be named in a model file and is exported as `pv.Name`."""

from previse.language.distributions.chains import AR, LinearChain, MarkovChain, RandomWalk, Seasonal, Trend
from previse.language.distributions.continuous import (
    Beta,
    Dirichlet,
    HalfCauchy,
    HalfNormal,
    LogUniform,
    Rician,
    StudentT,
    Uniform,
)
from previse.language.distributions.counts import Bernoulli, Binomial, Multinomial, NegativeBinomial, Poisson
from previse.language.distributions.directions import Direction, Watson
from previse.language.distributions.discrete import Discrete, Factor, NoisyOr
from previse.language.distributions.lifetimes import Exponential, Gamma, LogNormal, PiecewiseExponential, Weibull
from previse.language.distributions.second_order import Beliefs, Field, Flat, Groups, Normal, Pairs

__all__ = [
    "AR",
    "Beliefs",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Direction",
    "Dirichlet",
    "Discrete",
    "Exponential",
    "Factor",
    "Field",
    "Flat",
    "Gamma",
    "Groups",
    "HalfCauchy",
    "HalfNormal",
    "LinearChain",
    "LogNormal",
    "LogUniform",
    "MarkovChain",
    "Multinomial",
    "NegativeBinomial",
    "NoisyOr",
    "Normal",
    "Pairs",
    "PiecewiseExponential",
    "Poisson",
    "RandomWalk",
    "Rician",
    "Seasonal",
    "StudentT",
    "Trend",
    "Uniform",
    "Watson",
    "Weibull",
]
