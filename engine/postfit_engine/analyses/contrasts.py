"""Arithmetic on parameters, draw by draw."""

import numpy as np

from postfit_engine.diagnostics.summary import estimates, summarise, without_unstable_means
from postfit_engine.errors import ModelError
from postfit_engine.fitted import Posterior
from postfit_engine.formula.expressions import evaluate_text
from postfit_engine.results.analyses import Contrasts
from postfit_engine.run import Run, quiet_numerics
from postfit_engine.spec.analyses import ContrastSpec


@quiet_numerics()
def contrast(posterior: Posterior, spec: ContrastSpec, run: Run) -> Contrasts:
    parameters = dict(zip(posterior.model.names, posterior.draws, strict=True))
    values = np.empty((len(spec.expressions), *posterior.draws.shape[1:]))
    for position, (label, expression) in enumerate(spec.expressions.items()):
        run.progress(position / len(values) / 2)
        try:
            values[position] = evaluate_text(expression, parameters, run.limits)
        except ModelError as error:
            raise ModelError(f"In the expression '{label}': {error}") from None
    labels, summary = list(spec.expressions), summarise(values, run.between(0.5, 1), spec.level)
    summary, unstable = without_unstable_means(summary, labels, values, range(len(labels)))
    return Contrasts(
        level=spec.level,
        contrasts=estimates(labels, summary),
        warnings=[*posterior.model.doubts(), *unstable],
    )
