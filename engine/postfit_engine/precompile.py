"""Compiles every kernel, or loads it from Numba's cache, so that no user's job has to."""

import numpy as np
import pyarrow as pa

from postfit_engine.admission import check_fit
from postfit_engine.analyses.checks import check
from postfit_engine.analyses.cross_validation import cross_validate
from postfit_engine.analyses.predictions import predict
from postfit_engine.families.base import family_named
from postfit_engine.families.table import FAMILY_MODULES
from postfit_engine.fitting import fit
from postfit_engine.run import Run
from postfit_engine.spec.analyses import CheckSpec, CrossValidationSpec, PredictionSpec
from postfit_engine.spec.model import ModelSpec

# Between them these reach every kernel. Levels of one row are what brings out the leave-one-out repairs.
_MODELS: list[dict[str, object]] = [
    {"formula": "y ~ x + level"},
    {"formula": "y ~ x", "family": "poisson"},
    {"formula": "level ~ x", "family": "binomial"},
    {"formula": "y ~ 1 + (x | row)"},
    {"formula": "y ~ 1 + (1 | row)", "family": "poisson"},
    {"formula": "y ~ factor(row)", "family": "poisson"},
]


def compile_kernels() -> None:
    # Freeing one large block makes glibc keep smaller ones for reuse (see mallopt(3)). Without that, page
    # faults on temporary arrays are a third of a small fit.
    np.empty(16 << 20, np.uint8)
    for name in FAMILY_MODULES:
        for link in family_named(name).links:
            _ = link.loops
    rng, run, n = np.random.default_rng(0), Run(), 12
    counts = rng.poisson(np.exp(rng.normal(3, 1, n)))
    table = pa.table(
        {"y": counts, "x": rng.normal(size=n), "level": ["a", "b"] * (n // 2), "row": np.arange(n)}
    )
    for position, request in enumerate(_MODELS):
        spec = ModelSpec.model_validate(request | {"sampler": {"seed": 1, "draws": 500}})
        posterior = fit(check_fit(spec, table.schema, n, run.limits).spec, table, run).posterior
        predict(posterior, table, PredictionSpec(), run)
        if position == 0:
            check(posterior, table, CheckSpec(), run)
            cross_validate(posterior.model, table, CrossValidationSpec(folds=2), run)
