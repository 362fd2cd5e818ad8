import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from postfit_engine.precompile import compile_kernels

pytest.register_assert_rewrite("engine_tools", "joint_density")


@pytest.fixture(scope="session", autouse=True)
def _as_in_a_worker():
    compile_kernels()
    with threadpool_limits(1):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(2027)
