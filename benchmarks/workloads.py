"""The models that Postfit and its peers are timed on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd

from benchmarks import data

CHAINS, DRAWS = 4, 1000


@dataclass(frozen=True)
class Workload:
    """A model in parts, from which each tool writes its own formula."""

    name: str
    title: str
    load: Callable[[], pd.DataFrame]
    response: str = "y"
    family: str = "gaussian"
    prior: str = "weak"
    trials: str | None = None
    group: str | None = None
    slope: str | None = None  # a predictor whose effect varies by group too
    peers: tuple[str, ...] = ()  # the likeliest winner first, so that the rest are cut off early
    ess_target: float = 10

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.load()

    @property
    def predictors(self) -> list[str]:
        return [name for name in self.table if name not in (self.response, self.trials, self.group)]

    @property
    def varying(self) -> str | None:
        return self.group and f"({self.slope or 1} | {self.group})"

    @property
    def terms(self) -> str:
        return " + ".join(filter(None, [*(self.predictors or ["1"]), self.varying]))

    @property
    def request(self) -> dict[str, Any]:
        """The body of POST /fits, less the data."""
        return {
            "formula": f"{self.response} ~ {self.terms}",
            "family": self.family,
            "trials": self.trials,
            "priors": {"coefficients": {"type": self.prior}},
            "sampler": {"chains": CHAINS, "draws": DRAWS},
        }


UNGROUPED_PEERS = ("bayesm", "Bambi", "MCMCpack", "rstanarm", "JAGS")
GROUPED_PEERS = ("JAGS", "Bambi", "rstanarm")

HEADLINE = (
    Workload(
        "boston",
        "linear, Boston 506 × 14",
        partial(data.from_r, "MASS", "Boston"),
        response="medv",
        peers=UNGROUPED_PEERS,
    ),
    Workload("linear", "linear, 20,000 × 31", partial(data.simulate, 20_000, 30), peers=UNGROUPED_PEERS),
    Workload("lasso", "lasso, diabetes 442 × 64", data.diabetes, prior="lasso", peers=("JAGS", "rstanarm")),
    Workload(
        "wells",
        "logistic, wells 3,020 × 5",
        data.wells,
        response="switch",
        family="binomial",
        peers=UNGROUPED_PEERS,
    ),
    Workload(
        "logistic",
        "logistic, 20,000 × 31",
        partial(data.simulate, 20_000, 30, "binomial"),
        family="binomial",
        peers=UNGROUPED_PEERS,
    ),
    Workload(
        "math",
        "group means, 1,993 in 100",
        data.math_scores,
        response="mathscore",
        group="school",
        peers=GROUPED_PEERS,
    ),
    Workload(
        "sleepstudy",
        "random slopes, sleepstudy",
        partial(data.from_r, "lme4", "sleepstudy"),
        response="Reaction",
        group="Subject",
        slope="Days",
        peers=GROUPED_PEERS,
    ),
    Workload(
        "cbpp",
        "binomial with groups, cbpp",
        data.cbpp,
        response="incidence",
        family="binomial",
        trials="size",
        group="herd",
        peers=GROUPED_PEERS,
        ess_target=5,
    ),
)

LARGE = (
    Workload(
        "many-groups",
        "Gaussian, 200,000 rows in 10,000 groups",
        partial(data.simulate, 200_000, 3, groups=10_000),
        group="g",
        peers=("rstanarm",),  # Bambi would need 15 GiB for a dense matrix of the groups
    ),
    Workload(
        "logistic-groups",
        "logistic, 50,000 rows in 1,000 groups",
        partial(data.simulate, 50_000, 3, "binomial", groups=1000),
        family="binomial",
        group="g",
        peers=("Bambi",),
    ),
    Workload(
        "horseshoe",
        "horseshoe, 200 × 2,000",
        partial(data.simulate, 200, 2000, nonzero=5),
        prior="horseshoe",
        peers=("rstanarm",),
    ),
)
