"""Whether a run has converged, and what to say if not."""

from dataclasses import dataclass

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.diagnostics.convergence import autocorrelation
from postfit_engine.diagnostics.summary import Summary
from postfit_engine.errors import listed
from postfit_engine.results.base import Estimate
from postfit_engine.results.fit import Diagnostics, ParameterDiagnostics
from postfit_engine.samplers.base import Sample
from postfit_engine.spec.model import SamplerSpec

MAX_RHAT, MIN_ESS = 1.01, 400
_LAGS = 30


@dataclass(frozen=True)
class Verdict:
    converged: bool
    max_rhat: float
    min_ess_bulk: float
    min_ess_tail: float
    words: str

    @property
    def min_ess(self) -> float:
        return min(self.min_ess_bulk, self.min_ess_tail)


def judge(
    names: tuple[str, ...], summary: Summary, sample: Sample, spec: SamplerSpec, flaw: str | None
) -> Verdict:
    rhat, ess = summary["rhat"].copy(), np.minimum(summary["ess_bulk"], summary["ess_tail"])
    # Draws that never vary have no R-hat. That is a stuck chain, except for the one whole-number parameter.
    for j in np.flatnonzero(np.isnan(rhat)):
        rhat[j] = 1.0 if names[j] == "sigma_nu" else np.inf
    failing = np.flatnonzero((rhat > MAX_RHAT) | ~(ess >= MIN_ESS) | ~np.isfinite(summary["mean"]))
    figures = f"R-hat is at most {rhat.max():.3f} and the effective sample size at least {ess.min():.0f}"
    converged = not len(failing) and sample.trouble is None
    words = f"Converged: {figures}."
    if not converged:
        worst = listed([names[j] for j in failing[np.argsort(ess[failing])]])
        needed = f"{worst} missed R-hat ≤ {MAX_RHAT} or an effective sample size of {MIN_ESS} ({figures})"
        causes = [needed] * bool(len(failing)) + ([sample.trouble] if sample.trouble else [])
        words = f"Not converged: {', and '.join(causes)}. {_remedy(sample, spec, flaw)}"
    least = float(summary["ess_bulk"].min()), float(summary["ess_tail"].min())
    return Verdict(converged, float(rhat.max()), *least, words)


def _remedy(sample: Sample, spec: SamplerSpec, flaw: str | None) -> str:
    if flaw:
        return "Set sampler.method to auto."
    if sample.size < 4 * MIN_ESS:
        return (
            f"Raise sampler.draws: {sample.size} draws in all are too few, and 4 chains of 1000 usually do."
        )
    if spec.method != "auto":
        return "Set sampler.method to auto, or raise sampler.thin."
    return f"Raise sampler.thin above {sample.thin}, use more informative priors, or simplify the model."


def report(
    verdict: Verdict, method: str, sample: Sample, shared: list[Estimate], draws: Floats, log_lik: Floats
) -> Diagnostics:
    _, chains, length = draws.shape
    correlations = np.nan_to_num(autocorrelation(draws[: len(shared)], _LAGS), nan=1).tolist()
    return Diagnostics(
        converged=verdict.converged,
        verdict=verdict.words,
        method=method,
        chains=chains,
        draws=length,
        warmup=sample.warmup,
        thin=sample.thin,
        max_rhat=verdict.max_rhat,
        min_ess_bulk=verdict.min_ess_bulk,
        min_ess_tail=verdict.min_ess_tail,
        acceptance_rate=sample.acceptance_rate,
        divergences=sample.divergences,
        modes=sample.modes,
        parameters=[
            ParameterDiagnostics(
                name=row.name,
                rhat=row.rhat,
                ess_bulk=row.ess_bulk,
                ess_tail=row.ess_tail,
                mcse_mean=row.mcse_mean,
                autocorrelation=lags,
            )
            for row, lags in zip(shared, correlations, strict=True)
        ],
        log_likelihood=np.nan_to_num(log_lik).reshape(chains, length)[:, :: -(-length // 1000)].tolist(),
    )
