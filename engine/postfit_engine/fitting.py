"""The pipeline: spec and table → design → model → draws → diagnostics and criteria."""

import hashlib

import numpy as np
import pyarrow as pa

from postfit_engine.advice import advise
from postfit_engine.arrays import Floats, Ints
from postfit_engine.criteria.assess import Assessment, assess
from postfit_engine.design.build import learn_design
from postfit_engine.design.recipe import Recipe
from postfit_engine.diagnostics.summary import estimates
from postfit_engine.diagnostics.verdict import report
from postfit_engine.fitted import Fit, FittedModel, Posterior, Response
from postfit_engine.model.model import Model, build_model
from postfit_engine.parameters import check_size, count_parameters
from postfit_engine.results.base import Notice
from postfit_engine.results.fit import FitResult, Timings
from postfit_engine.run import Run, Stopwatch, quiet_numerics
from postfit_engine.sampling import Sampled, sample_posterior
from postfit_engine.spec.model import ModelSpec


@quiet_numerics()
def fit(spec: ModelSpec, table: pa.Table, run: Run) -> Fit:
    """`spec` has been through `admission.check_fit`."""
    stopwatch = Stopwatch()
    posterior, sampled = draw_posterior(spec, table, run.between(0, 0.7), stopwatch)
    sampler, sample, names = sampled.sampler, sampled.sample, sampled.names
    model, design = sampler.model, sampler.model.data.design
    with stopwatch.on("criteria"):
        assessment = assess(sampler, sample, len(names.all), run.between(0.7, 1))
        advice = advise(model, sample, assessment)
        classical = None if model.has_levels else model.data.classical
    with stopwatch.on("diagnostics"):
        shared = estimates(names.shared, sampled.summary)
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
        classical=None if classical is None else classical.report(design.columns, model.scaling),
        warnings=[*failure, *design.warnings, *advice],
        timings=Timings(**stopwatch.seconds),
    )
    summary = {"name": pa.array(names.all, pa.string())} | {
        key: _column(v) for key, v in sampled.summary.items()
    }
    return Fit(posterior, result, diagnostics, pa.table(summary), _pointwise(model, assessment))


def draw_posterior(
    spec: ModelSpec, table: pa.Table, run: Run, stopwatch: Stopwatch
) -> tuple[Posterior, Sampled]:
    """A fit without its criteria."""
    with stopwatch.on("design"):
        recipe, model = _build(spec, table, run.between(0, 0.1))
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
    )
    return Posterior(fitted, sampled.draws), sampled


def _build(spec: ModelSpec, table: pa.Table, run: Run) -> tuple[Recipe, Model]:
    recipe, design = learn_design(spec, table, run.limits)
    check_size(count_parameters(design), spec.sampler, run.limits)
    return recipe, build_model(spec, design, run)


def _response(model: Model) -> Response:
    data = model.data
    y, _, weight = data.plain_rows.observed
    # For counts a weight repeats its row, which changes the data and not just the model.
    parts = (y + 0.0, weight) if data.family.discrete else (y + 0.0,)  # adding zero clears the sign of −0
    digest = hashlib.sha256(np.concatenate(parts).astype("<f8").data).hexdigest()
    return Response(
        name=data.design.response_name, n_obs=len(y), discrete=data.family.discrete, digest=digest
    )


def _column(values: Floats | Ints) -> pa.Array:
    return pa.array(values, mask=~np.isfinite(values))


def _pointwise(model: Model, assessment: Assessment) -> pa.Table:
    pointwise = assessment.pointwise
    columns: dict[str, Floats | Ints] = {
        "row": model.data.design.rows + 1,
        "observed": model.data.plain_rows.observed.y,
        "fitted": assessment.fitted,
        "lppd": pointwise.lppd,
        "p_waic": pointwise.variance,
        "elpd_loo": pointwise.elpd_loo,
        "pareto_k": pointwise.pareto_k,
    }
    return pa.table({name: _column(values) for name, values in columns.items()})
