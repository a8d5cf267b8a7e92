"""What the Kalman kernels take and give.

A state has n parts, and rows are padded to the width w. Stacks of matrices are laid row after row.
"""

from __future__ import annotations

from typing import NamedTuple

from previse.engines.arrays import Array

#: How a series came out. The general engine takes those that are DELICATE: it can name what is undetermined.
FINE, DELICATE, CONTRADICTED = 0, 1, 2


#: The rows of the work space.
SPARE, SECOND, COVARIED, LOADINGS = range(4)


#: Past this many parts, products are left to BLAS.
LARGE = 96


class Matrices(NamedTuple):
    """One for each kind of step. If they are sparse, `starts` and `columns` list where any has an entry."""

    rows: Array
    starts: Array
    columns: Array


class System(NamedTuple):
    """Outside the kernel, each array of real numbers has a first axis for cases, of length one if they share it."""

    transitions: Matrices
    transposed: Matrices
    noises: Array
    which: Array
    drift: Array
    #: The readings at time t are order[first[t]:first[t + 1]]. Each is offset + a row of coefficients + noise.
    first: Array
    order: Array
    starts: Array
    variables: Array
    coefficients: Array
    slot: Array
    offsets: Array
    variances: Array


class State(NamedTuple):
    mean: Array
    cov: Array
    columns: Array
    flat: Array
    #: How many columns are live.
    live: Array


class Record(NamedTuple):
    """By time: the filtered P, at the time `source` gives. By reading: K, 1/F and v. For the start's columns: their
    paths and their own v. The rest is work space.
    """

    covs: Array
    source: Array
    gains: Array
    precisions: Array
    errors: Array
    paths: Array
    path_errors: Array
    work: Array
    spare: Array
    before: Array
    information: Array
    pulls: Array


class Outputs(NamedTuple):
    """By series. The last three are empty unless the filter alone is wanted."""

    log_evidence: Array
    status: Array
    means: Array
    variances: Array
    predicted_means: Array
    predicted_variances: Array
    innovations: Array
