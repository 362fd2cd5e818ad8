"""The priors a request can name. A number left out is filled in from the data."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from postfit_engine.spec.base import Positive, Real, Shape, Spec

Textbook = Annotated[
    bool,
    Field(description="Put the prior on all raw coefficients, intercept too, with no centring or scaling."),
]


class Weak(Spec):
    """Normal priors, 2.5 standard deviations wide on the scale of the data."""

    type: Literal["weak"] = "weak"


class Normal(Spec):
    """A normal prior on the raw coefficients. Those that it leaves out keep the `weak` prior."""

    type: Literal["normal"] = "normal"
    mean: Real | list[Real] | dict[str, Real] = Field(
        0.0,
        description="One number for all but the intercept, a list for all in order, or a map by name.",
    )
    sd: Positive | list[Positive] | dict[str, Positive] | None = Field(
        None, description="Standard deviations, in any of the forms of `mean`."
    )
    covariance: list[list[Real]] | None = Field(None, description="A full matrix, in place of `sd`.")
    textbook: bool = Field(False, description="Let one number cover the intercept too.")

    @model_validator(mode="after")
    def _has_one_spread(self) -> Self:
        if (self.sd is None) == (self.covariance is None):
            raise ValueError("a normal prior needs either sd or covariance, and not both")
        return self


class Flat(Spec):
    """A uniform prior. Refused where it leaves the posterior improper."""

    type: Literal["flat"] = "flat"


class Diffuse(Spec):
    """N(0, 10²) on each raw coefficient, whatever its units."""

    type: Literal["diffuse"] = "diffuse"


class UnitInformation(Spec):
    """Centred on the classical fit, with the information of one row."""

    type: Literal["unit_information"] = "unit_information"


class GPrior(Spec):
    """Zellner's g prior, with a flat intercept."""

    type: Literal["g"] = "g"
    g: Positive | None = Field(None, description="Prior variance over sampling variance; by default n.")
    textbook: Textbook = False


class Penalty(Spec):
    shape: Shape = Field(1.0, description="Shape of the gamma prior on λ².")
    rate: Positive = Field(0.01, description="Rate of the gamma prior on λ².")
    textbook: Textbook = False


class Ridge(Penalty):
    """N(0, 1/λ²) on the standardised coefficients, with λ learned."""

    type: Literal["ridge"] = "ridge"


class Lasso(Penalty):
    """Laplace(0, 1/λ) on the standardised coefficients, with λ learned."""

    type: Literal["lasso"] = "lasso"


class Horseshoe(Spec):
    """The regularised horseshoe, for a few large coefficients among many near zero."""

    type: Literal["horseshoe"] = "horseshoe"
    global_scale: Positive | None = Field(None, description="Scale of the half-Cauchy prior on τ.")
    expected_nonzero: Positive | None = Field(
        None, description="A guess at how many coefficients matter, which sets `global_scale`."
    )
    slab_scale: Positive = Field(
        2.5, description="Prior sd of a standardised coefficient that is not shrunk."
    )

    @model_validator(mode="after")
    def _has_one_scale(self) -> Self:
        if self.global_scale is not None and self.expected_nonzero is not None:
            raise ValueError("give global_scale or expected_nonzero, not both")
        return self


class Exponential(Spec):
    """An exponential prior on the standard deviation."""

    type: Literal["exponential"] = "exponential"
    rate: Positive = Field(description="One over the prior mean.")


class HalfNormal(Spec):
    """A half-normal prior on the standard deviation."""

    type: Literal["half_normal"] = "half_normal"
    scale: Positive = Field(description="The sd of the normal before folding.")


class HalfCauchy(Spec):
    """A half-Cauchy prior on the standard deviation."""

    type: Literal["half_cauchy"] = "half_cauchy"
    scale: Positive = Field(description="The prior median.")


class InverseGamma(Spec):
    """An inverse-gamma prior on the variance v, with density ∝ v^(−shape−1) exp(−scale/v)."""

    type: Literal["inverse_gamma"] = "inverse_gamma"
    shape: Shape = Field(description="Half the prior degrees of freedom.")
    scale: Positive = Field(description="Half the prior sum of squares.")


class Jeffreys(Spec):
    """The improper prior 1/σ. For the residual only."""

    type: Literal["jeffreys"] = "jeffreys"


class GroupVariances(Spec):
    """The hierarchy over the residual variances of `variance_by`: σ_j² ~ IG(ν/2, ν s²/2)."""

    shape: Shape = Field(1.0, description="Shape of the gamma prior on s².")
    rate: Positive | None = Field(None, description="Its rate; by default 1 / var(y).")
    nu_rate: float = Field(0.1, ge=0, le=1e6, description="p(ν) ∝ exp(−nu_rate ν).")
    nu_max: int = Field(100, ge=1, le=100_000, description="ν runs over 1, …, nu_max.")


CoefficientPrior = Annotated[
    Weak | Normal | Flat | Diffuse | UnitInformation | GPrior | Ridge | Lasso | Horseshoe,
    Field(discriminator="type"),
]
SdPrior = Annotated[
    Exponential | HalfNormal | HalfCauchy | InverseGamma | Jeffreys, Field(discriminator="type")
]


class Priors(Spec):
    """The defaults are weakly informative and free of units."""

    coefficients: CoefficientPrior = Field(Weak(), description="The prior on the coefficients.")
    residual: SdPrior | None = Field(None, description="The prior on `sigma`.")
    group_sd: SdPrior | None = Field(None, description="The prior on the sd of each group effect.")
    group_variances: GroupVariances | None = Field(None, description="Goes with `variance_by`.")
