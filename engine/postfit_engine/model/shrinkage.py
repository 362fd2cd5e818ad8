"""The ways in which a prior's precision can depend on other parameters."""

from enum import IntEnum


class Shrinkage(IntEnum):
    """What multiplies the precision of the penalised coefficients."""

    NONE = 0
    SIGMA = 1  # 1 / σ²
    RIDGE = 2  # λ²
    LASSO = 3  # λ² / ψ_j, with ψ_j ~ Exponential(1/2)
    HORSESHOE = 4  # 1 / (τ² ψ_j) + 1 / slab², with √ψ_j half-Cauchy
