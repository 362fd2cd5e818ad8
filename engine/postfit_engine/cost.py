"""Estimates of time and memory, from sizes alone. They decide what is refused, its lane and when it starts.

Time is in seconds on one core of a recent server, and never comes from a clock. Memory is in bytes, on
top of the process's own. The constants are fitted to `make bench ARGS=estimates`, which shows how near
they come. A fit is costed for its first run: one that mixes badly goes on, as `sampling` allows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from postfit_engine.design.size import DesignSize
from postfit_engine.families.base import family_named
from postfit_engine.fitted import FittedModel
from postfit_engine.spec import priors
from postfit_engine.spec.model import ModelSpec

_NUMBER_BYTES = 8
_SCRATCH_BYTES = 16e6  # that any job has in small arrays


@dataclass(frozen=True)
class Cost:
    """Of a job, or of one of its steps."""

    seconds: float  # on one thread
    memory_bytes: float
    most_threads: float = math.inf  # that it can keep busy

    def seconds_on(self, threads: int) -> float:
        return self.seconds / min(threads, self.most_threads)


@dataclass(frozen=True)
class LatentWork:
    """Seconds for each operation of the latent sampler."""

    factorise: float
    solve: float
    gradient: float
    sweep: float
    assemble: float


def of_fit(spec: ModelSpec, size: DesignSize, threads: int) -> Cost:
    sampled, criteria = _of_posterior(spec, size, threads), _criteria_seconds(spec, size)
    storing = 3e-8 * _draws(spec) * size.parameters + 2e-7 * size.rows
    return _in_turn([sampled, Cost(criteria + storing, 0)], threads)


def of_prediction(model: FittedModel, rows: int, table_bytes: int, threads: int) -> Cost:
    draws, columns = _draws(model.spec), _all_columns(model)
    used_draws = min(draws, max(1000, 2e8 / max(rows, 1)))
    each = 7e-9 if family_named(model.spec.family, model.spec.link).normal else 1.3e-8
    copied_parameters = min(len(model.names), len(model.recipe.columns) + rows * columns)
    return _with_draws_loaded(
        model,
        seconds=rows * (1e-6 + 1e-8 * columns + used_draws * (each + 3e-11 * columns)),
        memory_bytes=table_bytes
        + rows * (300 + 12 * columns)
        + used_draws * (24 + _NUMBER_BYTES * (copied_parameters + len(model.names) * (used_draws < draws)))
        + 56 * _cells_in_blocks(rows, used_draws, threads),
    )


def of_contrasts(model: FittedModel, expressions: Sequence[str], threads: int) -> Cost:
    draws, count = _draws(model.spec), len(expressions)
    return _with_draws_loaded(
        model,
        seconds=_summary_seconds(draws, count) + 1e-9 * draws * sum(map(len, expressions)),
        memory_bytes=draws * (_NUMBER_BYTES * count + 64 * min(threads, count)),
    )


def of_check(model: FittedModel, table_bytes: int, threads: int) -> Cost:
    rows, columns, correlated = model.response.n_obs, _all_columns(model), _correlated_cells(model.spec)
    simulated = model.response.simulated_cells
    replicates = min(_draws(model.spec), max(1000, 4e7 / simulated))
    batch_cells = min(simulated * replicates, max(2**22, simulated))
    batches = simulated * replicates / batch_cells
    each_batch = 1e-9 * rows * columns + correlated * (1e-7 + 3e-11 * rows)
    return _with_draws_loaded(
        model,
        seconds=2.5e-8 * simulated * replicates + batches * each_batch,
        memory_bytes=table_bytes
        + max(rows, simulated) * (60 + 12 * columns)
        + 160 * replicates
        + min(threads, batches) * (30 * batch_cells + 40 * correlated),
    )


def of_cross_validation(spec: ModelSpec, size: DesignSize, folds: int, threads: int) -> Cost:
    fold = _of_posterior(spec, size, threads)
    scoring = 5e-9 * size.rows * _draws(spec)
    # Beside the table there are its complete rows, and a fold's.
    refits = Cost(folds * fold.seconds, fold.memory_bytes + 2 * size.table_bytes, fold.most_threads)
    return _in_turn([refits, Cost(scoring, 0)], threads)


def of_comparison(
    models: Sequence[FittedModel], refitted: Sequence[tuple[ModelSpec, DesignSize]], threads: int
) -> Cost:
    """A fit that has left its evidence until now is sampled again, and the evidence takes as long again."""
    values = sum(model.response.n_obs for model in models)
    correlated = sum(_correlated_cells(model.spec) for model in models)
    ranking = Cost(2e-3 * len(models) + 3e-7 * values + 1e-7 * correlated, _SCRATCH_BYTES)
    steps = _in_turn([ranking, *2 * [_of_posterior(spec, size, threads) for spec, size in refitted]], threads)
    return Cost(steps.seconds, steps.memory_bytes + 64 * values + 32 * correlated, steps.most_threads)


def likelihood_work(rows: int, design_cells: int, group_cells: int) -> float:
    """The likelihood of all rows at one draw."""
    return 1e-9 * (3 * rows + 0.05 * design_cells + 0.5 * group_cells)


def latent_work(
    *,
    rows: int,
    columns: int,
    dense_columns: int,
    scattered_values: float,
    effects: int,
    sparse_entries: float,
    sparse_products: float,
    tail: int,
    wide: bool,
    exact: bool,
) -> LatentWork:
    """Budgets are counted in these, so a change here changes the draws that a seed gives.

    The Cholesky factor has a dense `tail` after its sparse columns. If those have lengths L, then
    `sparse_entries` is Σ L and `sparse_products` is Σ L (L + 8).
    """
    n, p = rows, columns
    factorise = 1e-6 + 1e-9 * sparse_products + 1e-9 * tail**2 * (2 + tail / 100)
    solve = 2e-9 * sparse_entries + 2e-10 * tail**2 + 1e-8 * (effects + p)
    if wide:
        factorise, solve = factorise + 1e-9 * n * p * (2 + n / 40), solve + 5e-10 * n * p
    over_rows = n * (7e-9 + 5e-10 * dense_columns) + 3e-9 * scattered_values
    return LatentWork(
        factorise=factorise,
        solve=solve,
        gradient=1e-6 + over_rows + 2 * solve,
        sweep=p * (8e-8 + 7e-10 * n) + (not exact) * (5 + min(p / 8, p * p / n)) * 6e-9 * n,
        assemble=3 * over_rows + 1e-9 * n * p * (3 + p / 30),
    )


def _of_posterior(spec: ModelSpec, size: DesignSize, threads: int) -> Cost:
    """A fit's memory, and its time without the criteria."""
    n, p, draws, correlated = size.rows, size.columns, _draws(spec), _correlated_cells(spec)
    design = 2e-3 + 2e-9 * size.table_bytes + n * (1e-7 + p * (2.5e-8 + 4e-11 * min(n, p)))
    design += correlated * (1.5e-7 + 7e-11 * n)
    sampling = _SAMPLING[_method(spec, size)](spec, size)
    steps = _in_turn([sampling, Cost(design + _summary_seconds(draws, size.parameters + 1), 0)], threads)

    design_bytes = _NUMBER_BYTES * n * p
    # Coefficients and slopes are copied on their way back to the data's units, and lone effects are not.
    converted = p + 1 + sum(group.levels * group.columns for group in size.groups if group.columns > 1)
    each_draw = 64 + _NUMBER_BYTES * (2.3 * (size.parameters + 1) + 1.9 * converted)
    scoring = 24 * _cells_in_blocks(n, draws, threads) * _is_scored_from_draws(spec, size)
    once_built = sampling.memory_bytes + draws * each_draw + scoring
    throughout = size.table_bytes + design_bytes + n * (110 + 50 * size.group_columns) + 100 * correlated
    # While the working columns are being made, there is a second design and perhaps a third.
    building = design_bytes * (1 + size.needs_recoding)
    memory = _SCRATCH_BYTES + throughout + 1000 * size.parameters + max(building, once_built)
    return Cost(steps.seconds, memory, steps.most_threads)


def _method(spec: ModelSpec, size: DesignSize) -> Literal["exact", "laplace", "gamerman", "latent"]:
    """What `samplers.choice` will probably pick."""
    if (asked := spec.sampler.method) != "auto":
        return "latent" if asked == "nuts" else asked
    if size.groups or size.variance_levels or _has_local_scales(spec):
        return "latent"
    if family_named(spec.family, spec.link).normal:
        return "exact"
    nearly_normal = size.columns**2 <= 5 * size.rows
    return "laplace" if nearly_normal and not isinstance(spec.priors.coefficients, priors.Ridge) else "latent"


def _exact_sampling(spec: ModelSpec, size: DesignSize) -> Cost:
    p, rank = size.columns, min(size.rows, size.columns)
    seconds = 2e-3 + 3e-10 * p * rank**2 + _draws(spec) * (2.5e-7 + p * (1.7e-8 + 5e-11 * rank))
    return Cost(seconds, 6 * _NUMBER_BYTES * p * rank, most_threads=1)


def _laplace_sampling(spec: ModelSpec, size: DesignSize) -> Cost:
    n, p = size.rows, size.columns
    each = 0.55 * likelihood_work(n, n * p, 0) + 2e-7 + 2e-8 * p
    return Cost(3e-3 + _iterations(spec, usual_warmup=0) * each, 10 * _NUMBER_BYTES * p * p)


def _gamerman_sampling(spec: ModelSpec, size: DesignSize) -> Cost:
    n, p = size.rows, size.columns
    each = 1e-4 + n * (1e-8 + p * (2e-9 + 1e-10 * p))
    return Cost(_iterations(spec, usual_warmup=100) * each, 10 * _NUMBER_BYTES * p * p, most_threads=1)


def _latent_sampling(spec: ModelSpec, size: DesignSize) -> Cost:
    n, p, local = size.rows, size.columns, _has_local_scales(spec)
    exact = family_named(spec.family, spec.link).normal and spec.sampler.method != "nuts"
    wide = not size.groups and p > max(2 * n, 64)
    crossed = sum(group.crossed_levels * group.columns for group in size.groups)
    if spec.error_correlation is not None:
        crossed = size.group_effects
    tail, sparse_columns = n if wide else p + crossed, size.group_effects - crossed
    # An effect's column holds the coefficients, the other effects of its own rows, and crossed groups.
    crossed_groups_met = min(crossed, n * size.group_columns / max(sparse_columns, 1))
    length = p + (size.group_columns + 1 + crossed_groups_met) / 2
    entries = sparse_columns * length
    work = latent_work(
        rows=n,
        columns=p,
        dense_columns=p - size.indicator_columns,
        scattered_values=n * (size.group_columns + bool(size.indicator_columns)),
        effects=size.group_effects,
        sparse_entries=entries,
        sparse_products=entries * (length + 8),
        tail=tail,
        wide=wide,
        exact=exact,
    )
    iterations = 200 + _iterations(spec, usual_warmup=150 if local or size.variance_levels else 30)
    seconds = 3e-3 + work.assemble + iterations * _latent_iteration_seconds(spec, size, work, exact)

    each_chain = _NUMBER_BYTES * (n * (3 + 3 * local) + entries + tail**2 + wide * n * p)
    transposed_design = (_NUMBER_BYTES + 1) * n * p
    pattern = 60 * entries + 300 * size.group_effects
    scales = local * _NUMBER_BYTES * p * _draws(spec)
    memory = transposed_design + pattern + (spec.sampler.chains + 2) * each_chain + scales
    return Cost(seconds, memory, most_threads=spec.sampler.chains)


def _latent_iteration_seconds(spec: ModelSpec, size: DesignSize, work: LatentWork, exact: bool) -> float:
    local = _has_local_scales(spec)
    hyperparameters = 1 + local + sum(group.hyperparameters for group in size.groups)
    # A dear factorisation is made in one iteration of three.
    factorisations = math.ceil(hyperparameters / 4) * (0.5 if work.factorise > 1e-3 else 1.3)
    total = (factorisations + local) * work.factorise + work.solve
    if family_named(spec.family, spec.link).heavy_tailed and spec.sampler.method != "nuts":
        total += work.assemble + 2 * work.gradient  # It is normal, given a scale for each row.
    elif not exact:
        total += (2 + 1.5 * factorisations) * work.gradient
    if size.variance_levels:
        total += work.assemble
    if local:  # The horseshoe's sweeps are repeated until they cost three times the rest.
        total += max(work.sweep, 1.5 * total * isinstance(spec.priors.coefficients, priors.Horseshoe))
    return 5e-7 + 0.55 * total  # The kernels are this much quicker than the work that they are charged.


_SAMPLING = {
    "exact": _exact_sampling,
    "laplace": _laplace_sampling,
    "gamerman": _gamerman_sampling,
    "latent": _latent_sampling,
}


def _criteria_seconds(spec: ModelSpec, size: DesignSize) -> float:
    n, p, seconds = size.rows, size.columns, 2e-3
    if _method(spec, size) == "exact":
        seconds += n * (3e-7 + p * (6e-9 + 1e-10 * min(n, p)))
    if _is_scored_from_draws(spec, size):
        seconds += 0.7 * _draws(spec) * likelihood_work(n, n * p, n * size.group_columns)
    return seconds


def _is_scored_from_draws(spec: ModelSpec, size: DesignSize) -> bool:
    return _method(spec, size) != "exact" or size.rows * _draws(spec) < 5e6


def _summary_seconds(draws: int, parameters: int) -> float:
    return 3.5e-9 * parameters * draws * math.log2(draws)


def _with_draws_loaded(model: FittedModel, seconds: float, memory_bytes: float) -> Cost:
    values, correlated = _draws(model.spec) * len(model.names), _correlated_cells(model.spec)
    return Cost(
        2e-3 + 4e-9 * values + 1e-7 * correlated + seconds,
        _SCRATCH_BYTES + _NUMBER_BYTES * values + 52 * correlated + memory_bytes,
    )


def _in_turn(steps: Sequence[Cost], threads: int) -> Cost:
    seconds = sum(step.seconds for step in steps)
    speed_up = seconds / sum(step.seconds_on(threads) for step in steps)
    return Cost(seconds, max(step.memory_bytes for step in steps), speed_up)


def _cells_in_blocks(rows: int, draws: float, threads: int) -> float:
    """Of rows × draws, what `Rows.scan` has in hand at once."""
    block = max(2**17, min(16 * draws, 2**24), draws)
    return min(rows * draws, block * min(threads, math.ceil(rows * draws / 2**24)))


def _draws(spec: ModelSpec) -> int:
    return spec.sampler.chains * spec.sampler.draws


def _iterations(spec: ModelSpec, usual_warmup: int) -> int:
    sampler = spec.sampler
    warmup = usual_warmup if sampler.warmup is None else sampler.warmup
    return sampler.chains * (warmup + sampler.thin * sampler.draws)


def _all_columns(model: FittedModel) -> int:
    return sum(len(effects.columns) for effects in model.recipe.all_effects)


def _correlated_cells(spec: ModelSpec) -> int:
    return len(spec.error_correlation or ()) ** 2


def _has_local_scales(spec: ModelSpec) -> bool:
    return isinstance(spec.priors.coefficients, priors.Lasso | priors.Horseshoe)
