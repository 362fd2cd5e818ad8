"""The benchmark's tables: real ones from installed packages, and seeded simulations."""

import io
import subprocess
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.peers.install import require_r


def from_r(package: str, name: str) -> pd.DataFrame:
    require_r()
    program = f"write.csv({package}::{name}, row.names = FALSE)"
    return pd.read_csv(io.BytesIO(subprocess.check_output(["Rscript", "-e", program])))


def wells() -> pd.DataFrame:
    table = from_r("carData", "Wells")
    return table.assign(**{name: (table[name] == "yes").astype(int) for name in ("switch", "association")})


def cbpp() -> pd.DataFrame:
    table = from_r("lme4", "cbpp")
    return table.assign(period="p" + table["period"].astype(str))


def diabetes() -> pd.DataFrame:
    """Efron et al. (2004): ten measurements with their squares and products, standardised."""
    from sklearn.datasets import load_diabetes

    base, y = load_diabetes(return_X_y=True, as_frame=True)
    squares = {f"{name}_2": base[name] ** 2 for name in base if name != "sex"}
    products = {f"{a}_{b}": base[a] * base[b] for a, b in combinations(base, 2)}
    table = pd.DataFrame({"y": y, **base, **squares, **products})
    return (table - table.mean()) / table.std()


def math_scores() -> pd.DataFrame:
    """A look-alike of the scores of 1,993 pupils in 100 schools (Hoff 2009), which no package here has."""
    random = np.random.default_rng(1)
    school = np.sort(random.choice(100, 1993, p=random.dirichlet(np.full(100, 12.0))))
    score = 48 + random.normal(0, 5, 100)[school] + random.normal(0, 9.2, 1993)
    return pd.DataFrame({"school": school, "mathscore": score.round(2)})


def simulate(
    rows: int,
    predictors: int,
    family: str = "gaussian",
    *,
    groups: int = 0,
    nonzero: int | None = None,
    intercept: float = 0.3,
    unbalanced: bool = False,
) -> pd.DataFrame:
    """Columns y, x1, x2, … and, with `groups`, g. Values have six decimals, as measurements might."""
    random = np.random.default_rng([rows, predictors, groups])
    x = random.standard_normal((rows, predictors)).round(6)
    active = nonzero or predictors
    eta = intercept + x[:, :active] @ random.normal(0, 1 / np.sqrt(active), active)
    table = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(predictors)], copy=False)
    if groups:
        shares = 1 / np.arange(1, groups + 1) if unbalanced else np.ones(groups)
        table["g"] = random.choice(groups, rows, p=shares / shares.sum())
        eta += random.normal(0, 0.7, groups)[table["g"]]
    mean = np.exp(eta / 2)
    responses = {
        "gaussian": lambda: random.normal(eta),
        "student_t": lambda: eta + random.standard_t(4, rows),
        "binomial": lambda: random.binomial(1, expit(eta)),
        "poisson": lambda: random.poisson(mean),
        "negative_binomial": lambda: random.poisson(random.gamma(2, mean / 2)),
        "gamma": lambda: random.gamma(5, mean / 5),
        "inverse_gaussian": lambda: random.wald(mean, 8),
    }
    table.insert(0, "y", np.round(responses[family](), 6))
    return table
