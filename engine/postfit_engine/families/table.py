"""Every family, and the module in this package that defines it.

Names, not imports, so that the request models can list the families without loading Numba.
"""

FAMILY_MODULES = {
    "gaussian": "gaussian",
    "binomial": "binomial",
    "poisson": "poisson",
    "gamma": "gamma",
    "inverse_gaussian": "inverse_gaussian",
    "negative_binomial": "negative_binomial",
    "student_t": "student_t",
}
