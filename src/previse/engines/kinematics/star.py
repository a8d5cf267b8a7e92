"""A block in which one hub, a common factor w, makes all the other variables independent units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from previse.engines.arrays import LOG_2PI, Array, Rows, entry_rows
from previse.engines.gaussian.block import Potential
from previse.engines.kinematics.sources import Sources
from previse.engines.kinematics.tilting import first_windows, require_done
from previse.engines.quadrature.line import Cavity, Integrals, integrate
from previse.engines.threads import chunks

#: Units × values of w that are integrated in one call.
BATCH = 2**17


@dataclass(frozen=True)
class Star:
    """Before the sources, w ~ N(mean, variance) and each unit's f | w ~ N(intercept + slope·w, spread).

    Unit arrays go by variable. A tested unit's f is its source's form, `own·u + shared·w`; otherwise it is u.
    """

    hub: int
    mean: float
    variance: float
    log_normaliser: float
    intercept: Array
    slope: Array
    spread: Array
    own: Array
    shared: Array
    #: Each group of sources with the unit of each source; and those that are on the hub itself.
    tested: list[tuple[Sources, Array]]
    on_hub: list[Sources]

    def split(self, forms: Rows) -> tuple[Rows, Array]:
        """Forms in the variables as forms in the units' f, and coefficients of w."""
        on_units = forms.copy()
        on_units.data = np.where(forms.indices == self.hub, 0.0, forms.data / self.own[forms.indices])
        on_units.eliminate_zeros()
        at_hub = np.zeros(forms.shape[1])
        at_hub[self.hub] = 1.0
        return on_units, forms @ at_hub - on_units @ self.shared

    def cavity(self, units: Array, w: Array) -> Cavity:
        """For each value of w in turn, every one of these units."""
        mean = self.intercept[units] + self.slope[units] * w[:, None]
        return Cavity.normal(mean.ravel(), np.tile(self.spread[units], len(w)))

    def condition(
        self,
        group: Sources | None,
        sources: Array,
        units: Array,
        w: Array,
        report: Callable[[Array, Array, Array], Array] | None = None,
        windows: Array | None = None,
    ) -> Integrals:
        """Condition units on their sources, if any. `report` takes places in `units`, values of w and of f."""
        cavity, count = self.cavity(units, w), len(units)
        if windows is None and group is not None:
            windows = first_windows(group, cavity)
        found = integrate(
            cavity,
            None if group is None else lambda rows, f: group.on_line(sources[rows % count], f),
            None if report is None else lambda rows, f: report(rows % count, w[rows // count, None], f),
            windows,
            3e-4,
        )
        if group is not None and report is None:
            require_done(group, np.tile(sources, len(w)), found.status)
        return found

    def hub_log_density(self, w: Array) -> Array:
        """The prior of w times the likelihood of any source that is on it."""
        logs = -0.5 * ((w - self.mean) ** 2 / self.variance + np.log(self.variance) + LOG_2PI)
        for group in self.on_hub:
            logs = logs + group.on_line(np.zeros(1, int), w.reshape(1, -1)).reshape(w.shape)
        return np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)

    def thinned(self, most: int) -> tuple[Star, float]:
        """The star with at most about this many sources, evenly spread, and how many each stands for."""
        stride = -(-self.source_count // most)
        if stride <= 1:
            return self, 1.0
        picks = [np.arange(0, group.count, stride) for group, _ in self.tested]
        fewer = replace(
            self, tested=[(g.take(at), units[at]) for (g, units), at in zip(self.tested, picks, strict=True)]
        )
        return fewer, self.source_count / fewer.source_count

    @property
    def source_count(self) -> int:
        return sum(group.count for group, _ in self.tested)

    def batches(self, values: int, units: int) -> list[slice]:
        return chunks(values, BATCH // max(units, 1))


def make_star(potential: Potential, groups: list[Sources], hub: int) -> Star | None:
    """None unless the potential is proper without its sources."""
    size, numbers = potential.size, potential.parameters
    unit, a, b = _ends(potential.rows, hub)
    precision = np.bincount(unit, numbers.weights * a * a, size)
    precision[hub] = 1.0
    if not (precision > 0).all():
        return None
    intercept = np.bincount(unit, a * numbers.pull(0.0), size) / precision
    slope = -np.bincount(unit, numbers.weights * a * b, size) / precision
    # Each row along the line on which the units follow w, which spares the hub's precision any cancellation.
    start, along = a * intercept[unit], b + a * slope[unit]
    hub_precision = float((numbers.weights * along * along).sum())
    if not hub_precision > 1e-14 * float((abs(numbers.weights) * b * b).max()):
        return None
    mean = float((along * numbers.pull(start)).sum()) / hub_precision
    log_volume = 0.5 * (size * LOG_2PI - float(np.log(precision).sum()) - np.log(hub_precision))
    own, shared, tested, on_hub = np.ones(size), np.zeros(size), [], []
    for group in groups:
        units, mine, hubs = _ends(group.forms, hub)
        central = units == hub
        if central.any():
            on_hub.append(group.take(np.flatnonzero(central)))
            group, units, mine, hubs = (
                group.take(np.flatnonzero(~central)),
                *(x[~central] for x in (units, mine, hubs)),
            )
        own[units], shared[units] = mine, hubs
        tested += [(group.take(np.arange(at.start, at.stop)), units[at]) for at in chunks(len(units), BATCH)]
    log_normaliser = numbers.log_potential(start + along * mean) + log_volume
    return Star(
        hub, mean, 1 / hub_precision, log_normaliser,
        own * intercept, own * slope + shared, own * own / precision, own, shared, tested, on_hub,
    )  # fmt: skip


def _ends(rows: Rows, hub: int) -> tuple[Array, Array, Array]:
    """Each row's unit (the hub if it has none), and its coefficients of that unit and of the hub."""
    count, row, central = rows.shape[0], entry_rows(rows), rows.indices == hub
    unit, on_unit, on_hub = np.full(count, hub), np.zeros(count), np.zeros(count)
    outer = row[~central]
    unit[outer] = rows.indices[~central]
    on_unit[outer] = rows.data[~central]
    on_hub[row[central]] = rows.data[central]
    return unit, on_unit, on_hub
