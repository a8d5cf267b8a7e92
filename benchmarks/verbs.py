"""Every public verb, on a tiny input, a large one and ten times that: the first call, warm, and how the time grows."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import measure

import previse as pv

RATES = 'rate = Beliefs(0.4, 0.5, corr=0.2, marginal="lognormal", over=unit)\ncount = Poisson(rate[unit] * hours)'
TREND = "x = Trend(0.2, 0.01, over=unit)\nreading = Normal(x, 1)"
COUNTS = "x = AR([0.8], 0.3, over=unit)\ncount = Poisson(hours * exp(x))"
HIDDEN = "s = MarkovChain(2, [[0.9, 0.1], [0.2, 0.8]], over=unit)\ncount = Poisson([0.5, 2][s])"
CURVE = "a = Normal(0, 3)\nb = HalfNormal(1)\ns = HalfNormal(2)\nreading = Normal(a * exp(-b * hours), s)"


def verbs(size, folder):
    rng = np.random.default_rng(size)
    hours = rng.uniform(0.5, 3, size)
    table = pd.DataFrame({"unit": np.arange(size), "hours": hours, "count": rng.poisson(hours / 2)})
    table["reading"] = 2 * np.exp(-hours) + rng.normal(size=size)
    table.to_csv(folder / "table.csv", index=False)
    rates, trend, curve = map(pv.parse, (RATES, TREND, CURVE))
    posterior, smoothed = rates.update(table), trend.update(table)
    return {
        "`update`, from CSV": lambda: rates.update(folder / "table.csv")["rate"].sd,
        "`check`": lambda: rates.check(table),
        "`simulate`": lambda: rates.simulate(table, rng=0),
        "`summary`, with intervals": lambda: posterior.summary(0.9),
        "`draws`, 100": lambda: posterior.draws(100, rng=0),
        "`evaluate`": lambda: posterior.evaluate("sum(rate)").sd,
        "`diagnose`": posterior.diagnose,
        "`rank`": lambda: posterior.rank("sum(rate)", table[["unit", "hours"]]),
        "`predict`": lambda: posterior.predict(table[["unit", "hours"]]).sd,
        "`update`, one more row": lambda: posterior.update(table[:1])["rate"].sd,
        "`save` and `load`": lambda: (posterior.save(folder / "saved"), pv.Posterior.load(folder / "saved")),
        "`plot`": lambda: posterior.plot("rate"),
        "`report`": lambda: posterior.report(folder / "report.html"),
        "`update`, a trend": lambda: trend.update(table)["x"].sd,
        "`forecast`": lambda: smoothed.forecast(10)["x"].sd,
        "`filter`": lambda: trend.filter().update(table),
        "`update`, counts on a chain": lambda: pv.parse(COUNTS).update(table)["x"].sd,
        "`update`, a Markov chain": lambda: pv.parse(HIDDEN).update(table)["s"].probs,
        "`update`, a curve": lambda: curve.update(table)["b"].sd,
        "`update_each`, a row a case": lambda: curve.update_each(table[["hours", "reading"]], method="laplace"),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = [
            {name: measure(work, 1) for name, work in verbs(size, Path(folder)).items()} for size in (5, 3000, 30_000)
        ]
    print("| Verb | 5 rows, first | Warm | 3,000 rows | 30,000 rows |\n|---|---|---|---|---|")
    for name, tiny in found[0].items():
        print(f"| {name} | {tiny.first:.2g} |", *(f"{each[name].warm:.2g} |" for each in found))
