import numpy as np
import pyarrow as pa
import pytest

from postfit_engine.design.build import learn_design
from postfit_engine.limits import Limits
from postfit_engine.spec.model import ModelSpec


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    n = 48
    return pa.table(
        {
            "y": rng.normal(size=n),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 9, size=n),
            "a": ["q", "p", "r"] * 16,
            "b": ["u", "u", "v", "v"] * 12,
            "k": [10] * 16 + [2] * 16 + [33] * 16,
        }
    )


@pytest.fixture(scope="session")
def learn(table):
    """The recipe and the design of a formula, on `table` with some columns replaced, or on other data."""

    def learn(formula, data=None, columns=None, limits=None, **fields):
        data = table.to_pydict() | (columns or {}) if data is None else data
        return learn_design(ModelSpec(formula=formula, **fields), pa.table(data), Limits(**limits or {}))

    return learn
