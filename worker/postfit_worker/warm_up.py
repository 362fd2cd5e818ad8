"""Work done before the first job, so that the first job is as fast as the rest."""

import gc
import logging
import multiprocessing
import sys
import time
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pydantic_core
from threadpoolctl import threadpool_limits

from postfit_core import leases
from postfit_core.fits import fit_parts
from postfit_core.leases import Lease, LeaseLost
from postfit_engine.fitting import fit
from postfit_engine.precompile import compile_kernels
from postfit_engine.run import Run
from postfit_engine.spec.model import ModelSpec, SamplerSpec
from postfit_worker.worker import Worker

log = logging.getLogger(__name__)

_FORK_BREAKS_BLAS = sys.platform == "darwin"  # Accelerate crashes in a child whose parent has used it.


def warm_up_before_forking() -> None:
    log.info("loading the samplers; the first start compiles them, which takes a few minutes")
    started = time.monotonic()
    if _FORK_BREAKS_BLAS:
        compiler = multiprocessing.get_context("spawn").Process(target=compile_kernels, daemon=True)
        compiler.start()
        compiler.join()
    else:
        compile_kernels()
    # A job spreads itself over threads, and BLAS's own would fight with those.
    threadpool_limits(1)
    # The collector would otherwise touch, and so copy, every page that the forks share.
    gc.freeze()
    log.info("samplers loaded", extra={"seconds": round(time.monotonic() - started, 1)})


def warm_up_pool_process(worker: Worker) -> None:
    """Touch the memory that a fit uses, which a fork has yet to map, and open connections."""
    if _FORK_BREAKS_BLAS:
        compile_kernels()  # From the cache.
    x, noise = np.random.default_rng(0).normal(size=(2, 50))
    spec = ModelSpec(formula="y ~ x", link="identity", sampler=SamplerSpec(seed=0))
    fitted = fit(spec, pa.table({"x": x, "y": x + noise}), Run())
    pydantic_core.to_json(fitted.result)
    fit_parts(fitted)
    leases.count_wanting_cores(worker.db, worker.name)
    with suppress(LeaseLost):
        Lease(worker.db, job_id="", attempt=0, seconds=0).renew(0)
