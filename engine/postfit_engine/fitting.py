"""The pipeline: spec and table → design → model → draws → diagnostics and criteria."""

import hashlib
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from postfit_engine.advice import advise
from postfit_engine.analyses.tallies import simulated_cells
from postfit_engine.arrays import Floats, Ints
from postfit_engine.criteria.assess import Assessment, assess
from postfit_engine.design.build import learn_design
from postfit_engine.design.matrices import Design
from postfit_engine.design.recipe import Recipe
from postfit_engine.diagnostics.summary import estimates, without_unstable_means
from postfit_engine.diagnostics.verdict import report
from postfit_engine.fitted import RULES, Fit, FittedModel, Posterior, Response
from postfit_engine.model.model import Model, build_model
from postfit_engine.parameters import check_size, count_parameters
from postfit_engine.results.base import Notice
from postfit_engine.results.fit import FitResult, Timings
from postfit_engine.run import Run, Stopwatch, quiet_numerics
from postfit_engine.sampling import Sampled, sample_posterior
from postfit_engine.spec.model import ModelSpec

# Makes the design when asked, so that a large one can be let go once the model has its own columns.
Learn = Callable[[], tuple[Recipe, Design]]


@quiet_numerics()
def fit(spec: ModelSpec, table: pa.Table, run: Run) -> Fit:
    """`spec` has been through `admission.check_fit`."""
    stopwatch = Stopwatch()
    posterior, sampled = draw_posterior(
        spec, partial(learn_design, spec, table, run.limits), run.between(0, 0.7), stopwatch
    )
    sampler, sample, names = sampled.sampler, sampled.sample, sampled.names
    model, design = sampler.model, sampler.model.data.design
    with stopwatch.on("criteria"):
        assessment = assess(sampler, sample, len(names.all), run.between(0.7, 1))
        advice = advise(sampled, assessment)
        classical = None if model.has_levels else model.data.classical
    with stopwatch.on("diagnostics"):
        summary, unstable = without_unstable_means(sampled.summary, names.all, sampled.draws, names.scales)
        shared = estimates(names.shared, summary)
        diagnostics = report(sampled.verdict, sampler.name, sample, shared, sampled.draws, assessment.log_lik)
    failure = [] if diagnostics.converged else [Notice(code="not_converged", detail=diagnostics.verdict)]
    result = FitResult(
        n_obs=len(design.rows),
        n_dropped=design.n_dropped,
        method=sampler.name,
        converged=diagnostics.converged,
        priors=model.described_priors(),
        parameters=shared,
        criteria=assessment.criteria,
        classical=None if classical is None else classical.report(design.columns, model.data.basis),
        warnings=[*failure, *design.warnings, *advice, *unstable],
        timings=Timings(**stopwatch.seconds),
    )
    columns = {"name": pa.array(names.all, pa.string())} | {key: _column(v) for key, v in summary.items()}
    return Fit(posterior, result, diagnostics, pa.table(columns), _pointwise(model, assessment))


def draw_posterior(
    spec: ModelSpec, learn: Learn, run: Run, stopwatch: Stopwatch
) -> tuple[Posterior, Sampled]:
    """A fit without its criteria."""
    with stopwatch.on("design"):
        recipe, model = _build(spec, learn, run.between(0, 0.1))
    sampled = sample_posterior(model, spec.sampler, run.between(0.1, 1), stopwatch)
    fitted = FittedModel(
        spec=spec,
        recipe=recipe,
        response=_response(model),
        names=sampled.names.all,
        blocks=sampled.names.blocks,
        extras=tuple(hyper.name for hyper in model.data.extras),
        converged=sampled.verdict.converged,
        has_evidence=model.has_evidence,
        flat_intercept=model.prior.n_flat > 0,
        rules=RULES,
    )
    return Posterior(fitted, sampled.draws), sampled


def _build(spec: ModelSpec, learn: Learn, run: Run) -> tuple[Recipe, Model]:
    recipe, design = learn()
    check_size(count_parameters(design), spec.sampler, run.limits)
    return recipe, build_model(spec, design, run)


def _response(model: Model) -> Response:
    data = model.data
    y, _, weight = data.plain_rows.observed
    # For counts a weight repeats its row, which changes the data and not just the model.
    parts = (y + 0.0, weight) if data.family.discrete else (y + 0.0,)  # adding zero clears the sign of −0
    digest = hashlib.sha256(np.concatenate(parts).astype("<f8").data).hexdigest()
    is_table = data.n > len(y)
    return Response(
        name=data.design.response_name,
        n_obs=len(y),
        discrete=data.family.discrete,
        digest=digest,
        n_written_out=data.n if is_table else None,
        tally_cells=simulated_cells(y, data.copies) if is_table else None,
    )


def _column(values: Floats | Ints) -> pa.Array:
    return pa.array(values, mask=~np.isfinite(values))


def _pointwise(model: Model, assessment: Assessment) -> pa.Table:
    pointwise, copies = assessment.pointwise, model.data.copies
    columns: dict[str, Floats | Ints] = {
        "row": model.data.design.rows + 1,
        "observed": model.data.plain_rows.observed.y,
        "fitted": assessment.fitted,
        "lppd": copies * pointwise.lppd,
        "p_waic": copies * pointwise.variance,
        "elpd_loo": copies * pointwise.elpd_loo,
        "pareto_k": pointwise.pareto_k,
    }
    return pa.table({name: _column(values) for name, values in columns.items()})
